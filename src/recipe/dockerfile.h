/* Compiles a Dockerfile into a recipe. docs/templates.md says what is supported. */
#pragma once

#include "recipe/recipe.h"

#define DOCKERFILE_MAX_BYTES (512 * 1024UL)

/* A file's bytes as UTF-8 text with plain line ends and no byte order mark. Fails with INVALID or TOO_LARGE.
 */
char *dockerfile_decode(GBytes *contents, GError **error);

typedef struct {
    char **arguments;   /* NAME=value, for ARG; or NULL */
    const char *target; /* a stage's name; NULL is the last */
} DockerfileOptions;

/* The stages that the target needs, in order. A COPY from the context is left with a SOURCE_UPLOAD that has
 * no name. Fails with INVALID, UNSUPPORTED or TOO_LARGE, and a message that begins with the line. */
Recipe *dockerfile_compile(GBytes *contents, const DockerfileOptions *options, GError **error);
