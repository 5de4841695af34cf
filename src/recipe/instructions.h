/* Cuts a Dockerfile into instructions: directives, comments, continuation lines and here-documents. For the
 * files of src/recipe. */
#pragma once

#include "recipe/recipe.h"

typedef struct {
    unsigned line;
    char *keyword;        /* in upper case */
    char *arguments;      /* on one line */
    GPtrArray *documents; /* of Document */
    GString *trailer;     /* the lines of those, as they are written */
} Instruction;

/* An array of Instruction that frees its elements. `text` is from dockerfile_decode(). */
GPtrArray *instructions_read(const char *text, char *escape, GError **error);

/* Whether a word begins a here-document: <<EOF, <<-EOF or <<"EOF". */
bool word_opens_document(const char *word);
/* The strings of a JSON array that holds nothing else, or NULL. */
char **arguments_as_list(const char *arguments);
