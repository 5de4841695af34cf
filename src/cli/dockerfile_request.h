/* A Dockerfile and its context, as the request for a build. */
#pragma once

#include "cli/logins.h"
#include "cli/remote.h"
#include "recipe/ignore.h"
#include "recipe/recipe.h"

typedef struct {
    char *path, *directory;
    Recipe *recipe;
    Ignore *ignore; /* or NULL */
} LocalDockerfile;

/* Reads and checks it, and sets the request's `dockerfile`; its `args` and `target` apply. `path` is NULL for
 * the one in the directory, or "-" for standard input. Needs no server. */
LocalDockerfile *local_dockerfile_open(const char *directory, const char *path, const Ctx *ctx,
                                       json_t *request, GError **error);
void local_dockerfile_free(LocalDockerfile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LocalDockerfile, local_dockerfile_free)

/* Uploads what each COPY needs, and adds the logins for its images. */
bool local_dockerfile_send(const LocalDockerfile *file, Remote *remote, const Ctx *ctx,
                           const LoginFlags *login, json_t *request, GError **error);
