#!/bin/bash
reward=0
if [ "$(test ! -e /source && cat /answer)" = 42 ]; then
	reward=1
fi
echo "$reward" >/logs/verifier/reward.txt
