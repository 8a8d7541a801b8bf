class Violation(BaseException):
    """Not an Exception, so that the code under test cannot catch it."""

    def __init__(self, check, detail):
        super().__init__(f"{check}: {detail}")
        self.check = check
        self.detail = detail
