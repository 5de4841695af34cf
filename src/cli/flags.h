/* The options that several commands share, and the API requests that they stand for.
 *
 * Each struct starts as `g_auto(T) flags = { 0 };`. Its _options() function gives a table for
 * cli_parse_tables(), to be freed with g_free(). */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

typedef struct {
    char **settings, **files;
} EnvFlags;

GOptionEntry *env_flags_options(EnvFlags *flags);
/* Sets the request's `env`. */
bool env_flags_apply(const EnvFlags *flags, json_t *request, GError **error);
void env_flags_clear(EnvFlags *flags);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(EnvFlags, env_flags_clear)

typedef struct {
    char *template_ref, *image, *snapshot, *name, *cpus, *memory, *disk;
    char *idle_timeout, *idle_action, *snapshot_interval, *on_failure;
    gboolean boot, pull;
    char **labels;
} SandboxFlags;

GOptionEntry *sandbox_flags_options(SandboxFlags *flags);
/* The body of a create, for remote_snapshot_resolve_in() and remote_image_resolve_in() to complete. */
json_t *sandbox_flags_request(const SandboxFlags *flags, GError **error);
void sandbox_flags_clear(SandboxFlags *flags);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SandboxFlags, sandbox_flags_clear)

typedef struct {
    char *cwd, *user, *timeout;
} CommandFlags;

GOptionEntry *command_flags_options(CommandFlags *flags);
/* The body of a command, without `stdin` and `pty`. */
json_t *command_flags_request(const CommandFlags *flags, const EnvFlags *env, char *const *argv,
                              GError **error);
void command_flags_clear(CommandFlags *flags);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CommandFlags, command_flags_clear)
