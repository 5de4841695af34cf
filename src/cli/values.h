/* What users type after an option, as the API takes it. `option` names it in errors, which are INVALID. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

#include <stdint.h>

/* "512m", "1.5g", "2GiB": binary units, rounded up. */
bool value_parse_mib(const char *option, const char *text, uint32_t *mib, GError **error);
/* A duration, where a bare number is seconds. "0" and "off" give JSON's null. */
json_t *value_duration(const char *option, const char *text, GError **error);
/* A string, which must be UTF-8. */
json_t *value_text(const char *option, const char *text, GError **error);
/* Sets a member to value_text(), unless `text` is NULL. */
bool value_set_text(json_t *object, const char *key, const char *option, const char *text, GError **error);
/* The same with value_duration(). */
bool value_set_duration(json_t *object, const char *key, const char *option, const char *text,
                        GError **error);

/* An object of the variables in these files, then in these NAME=VALUE settings; a later one wins. A NAME
 * alone has our own value, and is left out if we have none. Either list may be NULL. */
json_t *value_environment(char *const *files, char *const *settings, GError **error);
/* An object of KEY=VALUE settings, which may be NULL. A KEY alone has the value "". */
json_t *value_labels(char *const *settings, GError **error);
