#!/bin/bash
answer >/answer
