/* Templates and builds on a server. */
#pragma once

#include "cli/interrupts.h"
#include "cli/logins.h"
#include "cli/remote.h"

/* "/v1/templates/NAME", and then `rest`. */
char *template_target(const char *name, const char *rest);
/* Splits NAME[:TAG]. `*tag` points into the reference, or is NULL. */
char *template_split(const char *reference, const char **tag);
/* Whether the server has a template with this name and tag. */
bool remote_template_exists(Remote *remote, const Ctx *ctx, const char *reference);

typedef enum {
    LOG_HIDDEN,
    LOG_ON_STDERR, /* without the failure, which the caller says */
    LOG_ON_STDOUT,
} LogShown;

/* Follows a build to its end, and gives it. */
json_t *remote_build_follow(Remote *remote, const Ctx *ctx, const char *id, LogShown shown, GError **error);
/* Starts one and follows it, and gives NAME@sha256:HEX. The first interrupt cancels it. */
char *remote_build_run(Remote *remote, const Interrupts *interrupts, const char *name, const json_t *request,
                       LogShown shown, GError **error);

/* Sets the request's `from` to an image: a reference, or a path, which is uploaded. A path starts with / or a
 * dot, or names a file that is there. */
bool remote_build_from_image(Remote *remote, const Ctx *ctx, const char *image, const LoginFlags *login,
                             json_t *request, GError **error);
/* If a create request has an `image`, puts a template of it in its place, which is built if need be. */
bool remote_image_resolve_in(Remote *remote, const Interrupts *interrupts, json_t *request, GError **error);

/* The body that gives a pool this size: a number, or "auto". */
json_t *template_pool_request(const char *size, GError **error);
