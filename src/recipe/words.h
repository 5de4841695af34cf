/* The words of a Dockerfile: quotes, escapes and $VARIABLES. Nothing is ever run. */
#pragma once

#include "base/error.h"

/* Of one word, or one here-document, once it has been expanded. */
#define WORD_MAX_BYTES (1024 * 1024UL)

typedef struct {
    char **variables; /* NAME=value, as g_environ_setenv() takes them */
    char escape;
    const char *unknown; /* what a plain $NAME gives if it is not set; NULL is nothing */
    size_t work;         /* roughly, the bytes that expanding has looked at. It is limited */
} Scope;

void scope_clear(Scope *scope);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scope, scope_clear)

/* Removes the quotes and replaces $NAME, ${NAME} and ${NAME op word}, where op is one of - + ? with or
 * without a colon, # ## % %% / or //. Fails with INVALID or TOO_LARGE. */
char *word_expand(Scope *scope, const char *word, GError **error);
/* The same for a here-document, in which quotes mean nothing. */
char *word_expand_document(Scope *scope, const char *text, GError **error);

/* A word that expands to this text. With `variables`, all but its $NAMEs. */
char *word_quote(const char *text, char escape, bool variables);

/* The next word as it is written, or NULL. Spaces within quotes or ${} do not end it. Moves `*text` on to the
 * word after. */
char *word_next(const char **text, char escape);
