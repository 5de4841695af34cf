/* Files that are compiled into the program. In a meson.build, add this to a library's sources:
 *
 *   custom_target(input: 'logo.svg', output: 'logo_image.c', command: embed_command)
 *
 * The output's name is the variable's: `extern const Embedded logo_image;`. */
#pragma once

#include <stddef.h>

typedef struct {
    const char *data; /* followed by a NUL that `size` leaves out */
    size_t size;
} Embedded;
