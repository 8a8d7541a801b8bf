"""A limit or a balance that is too small for one ordinary hold."""

import shlex
from decimal import Decimal

from farebox.catalog import Catalog
from farebox.money import NANOS_PER_USD, dollars, to_nanos, usd_text
from farebox.operations import Json
from farebox.operations.ordinary_hold import ordinary_holds

_CENT = NANOS_PER_USD // 100


def below_a_hold(catalog: Catalog, account: Json, purse: Json, what: str, usd: Decimal) -> list[str]:
    markup, models = account["markup_percent"], account["models"]
    holds = ordinary_holds(catalog, markup and Decimal(markup), models and tuple(models))
    overdraft = to_nanos(Decimal(purse["overdraft_usd"]))
    too_dear = [model for model, nanos in holds.items() if nanos > to_nanos(usd) + overdraft]
    if not too_dear:
        return []
    model = max(too_dear, key=holds.__getitem__)
    enough = usd_text(-(-holds[model] // _CENT) * _CENT)
    if "resource" in purse:
        command = shlex.join(["farebox", "resource", "update", purse["account"], purse["resource"]])
    else:
        command = shlex.join(["farebox", "account", "update", purse["account"]])
    return [
        f"{what}{', even with the overdraft,' if overdraft else ''} is below one ordinary hold on "
        f"{len(too_dear)} of {len(holds):,} model{'' if len(holds) == 1 else 's'}. A short request to {model} with no "
        f"max_tokens holds {dollars(holds[model])}, so it would be refused. To serve it with its reply cut to the "
        f"money left: {command} --fit-output. Or to admit it whole, and let charges pass the limit by up to that much: "
        f"{command} --overdraft {enough}"
    ]
