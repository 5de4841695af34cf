/* Turning bytes into text that is safe to show, and back. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Writes 2 * size lower-case digits and a NUL. */
void hex_encode(const void *data, size_t size, char *out);
/* True only if `text` is exactly 2 * size hex digits. */
bool hex_decode(const char *text, void *out, size_t size);

/* A copy for one line of a log or a terminal: control and formatting characters, and bytes that are not
 * UTF-8, become backslash escapes. */
char *text_printable(const char *text);

/* A JSON string of any bytes: what is not UTF-8 becomes U+FFFD. NULs are kept. */
json_t *json_lossy_stringn(const void *data, size_t size);
/* The same for a C string; NULL becomes JSON's null. */
json_t *json_lossy_string(const char *text);
