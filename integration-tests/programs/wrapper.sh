#!/bin/sh
# Runs its arguments, and leaves a trace of each time that it gets past them.
echo "wrapper $PMI_RANK begins" >&2
"$@"
status=$?
echo "$status" >>"status.$PMI_RANK"
echo "wrapper $PMI_RANK ends" >&2
exit "$status"
