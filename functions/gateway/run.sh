#!/bin/sh
cd "$LAMBDA_TASK_ROOT" && exec python3 -m functions.gateway.streaming
