#!/bin/sh
# Usage: bundle.sh DIRECTORY NAME...
# Prints each file's name and then its text, all ended by NULs.
set -eu
cd "$1"
shift
for name; do
    printf '%s\0' "$name"
    cat "$name"
    printf '\0'
done
