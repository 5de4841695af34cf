/* Which of some names a mistyped word was meant to be. */
#pragma once

/* The nearest of `names`, which ends with NULL, or NULL if none is near. */
const char *suggest_nearest(const char *word, const char *const *names);
