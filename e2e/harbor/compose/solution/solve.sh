#!/bin/bash
until redis-cli -h db set answer 42; do
	sleep 1
done
