#!/bin/sh
# Usage: embed.sh FILE NAME.c
# Writes the source of an Embedded (see embed.h) called NAME that holds FILE.
set -eu

name=$(basename "$2" .c)
cat >"$2" <<EOF
#include "base/embed.h"

__asm__(".pushsection .rodata\n"
        "${name}_bytes: .incbin \"$1\"\n"
        ".byte 0\n"
        ".popsection");
extern const char ${name}_bytes[] __attribute__((visibility("hidden")));
const Embedded $name = { ${name}_bytes, $(wc -c <"$1") };
EOF
