/* Each fuzz_NAME.c defines this, and aborts if an input breaks what a parser promises. */
#pragma once

#include <glib.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
