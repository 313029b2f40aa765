#!/bin/bash
reward=0
if [ "$(redis-cli -h db get answer)" = 42 ]; then
	reward=1
fi
echo "$reward" >/logs/verifier/reward.txt
