/* The arrays that execve() takes. Each is one allocation for free(), strings included, or NULL. */
#pragma once

#include "wire/codec.h"

/* The strings of all the lists, in order. */
char **string_array_new(const StringList *lists, size_t list_count);
/* NAME=value strings sorted by name. Of those with one name, the last is kept. */
char **environment_merge(const StringList *layers, size_t layer_count);
/* NULL if it is not set. */
const char *environment_get(char *const *environment, const char *name);
