#include "cli/flags.h"

#include "cli/cli.h"
#include "cli/values.h"

GOptionEntry *env_flags_options(EnvFlags *flags)
{
    const GOptionEntry options[] = {
        { "env", 'e', 0, CLI_ARG_TEXTS, &flags->settings, "Set a variable; NAME alone passes yours on",
          "NAME=VALUE" },
        { "env-file", 0, 0, CLI_ARG_TEXTS, &flags->files, "Read variables from a file", "FILE" },
        G_OPTION_ENTRY_NULL,
    };
    return g_memdup2(options, sizeof options);
}

bool env_flags_apply(const EnvFlags *flags, json_t *request, GError **error)
{
    return json_object_set_new(request, "env", value_environment(flags->files, flags->settings, error)) == 0;
}

void env_flags_clear(EnvFlags *flags)
{
    g_strfreev(flags->settings);
    g_strfreev(flags->files);
}

GOptionEntry *sandbox_flags_options(SandboxFlags *flags)
{
    const GOptionEntry options[] = {
        { "template", 0, 0, CLI_ARG_TEXT, &flags->template_ref, "What to start from; default base", "NAME" },
        { "image", 0, 0, CLI_ARG_TEXT, &flags->image, "Start from a container image instead", "IMAGE" },
        { "pull", 0, 0, G_OPTION_ARG_NONE, &flags->pull, "Ask its registry for a newer one first", NULL },
        { "snapshot", 0, 0, CLI_ARG_TEXT, &flags->snapshot, "Start from this snapshot instead", "SNAPSHOT" },
        { "boot", 0, 0, G_OPTION_ARG_NONE, &flags->boot, "Boot from its disk, without its memory", NULL },
        { "name", 0, 0, CLI_ARG_TEXT, &flags->name, "A name for the sandbox", "NAME" },
        { "label", 'l', 0, CLI_ARG_TEXTS, &flags->labels, "Add to its metadata", "KEY=VALUE" },
        { "cpus", 0, 0, CLI_ARG_TEXT, &flags->cpus, "Its number of vCPUs", "N" },
        { "memory", 'm', 0, CLI_ARG_TEXT, &flags->memory, "Its memory, such as 512m or 2g", "SIZE" },
        { "disk", 0, 0, CLI_ARG_TEXT, &flags->disk, "Its disk, such as 32g", "SIZE" },
        { "idle-timeout", 0, 0, CLI_ARG_TEXT, &flags->idle_timeout, "How long it may go unused, or off",
          "TIME" },
        { "idle-action", 0, 0, CLI_ARG_TEXT, &flags->idle_action, "What happens then: suspend or delete",
          "ACTION" },
        { "snapshot-interval", 0, 0, CLI_ARG_TEXT, &flags->snapshot_interval,
          "Take a rolling snapshot this often, or off", "TIME" },
        { "on-failure", 0, 0, CLI_ARG_TEXT, &flags->on_failure,
          "If its machine dies: recover, suspend or fail", "ACTION" },
        G_OPTION_ENTRY_NULL,
    };
    return g_memdup2(options, sizeof options);
}

static bool set_cpus(json_t *resources, const char *text, GError **error)
{
    if (!text)
        return true;
    char *end;
    double count = g_ascii_strtod(text, &end);
    if (*end || !(count >= 1 && count <= G_MAXINT32) || count != (int)count)
        return fail(error, BERTH_ERROR_INVALID, "--cpus: '%s' is not a whole number from 1 up", text);
    return json_object_set_new(resources, "vcpu", json_integer((int)count)) == 0;
}

static bool set_size(json_t *resources, const char *key, const char *option, const char *text, GError **error)
{
    uint32_t mib;
    return !text || (value_parse_mib(option, text, &mib, error) &&
                     json_object_set_new(resources, key, json_integer(mib)) == 0);
}

json_t *sandbox_flags_request(const SandboxFlags *flags, GError **error)
{
    if (flags->snapshot && flags->template_ref)
        return fail_null(error, BERTH_ERROR_INVALID, "give a template or --snapshot, not both");
    if (flags->image && (flags->snapshot || flags->template_ref))
        return fail_null(error, BERTH_ERROR_INVALID, "--image takes the place of a template or --snapshot");
    if (flags->pull && !flags->image)
        return fail_null(error, BERTH_ERROR_INVALID, "--pull needs --image");
    if (flags->boot && !flags->snapshot)
        return fail_null(error, BERTH_ERROR_INVALID, "--boot needs --snapshot");

    g_autoptr(json_t) resources = json_object();
    g_autoptr(json_t) request = json_pack("{sO}", "resources", resources);
    if (flags->boot)
        json_object_set_new(request, "memory", json_false());
    if (flags->pull)
        json_object_set_new(request, "pull", json_true());
    bool valid = value_set_text(request, "image", "--image", flags->image, error) &&
                 value_set_text(request, "template", "--template", flags->template_ref, error) &&
                 value_set_text(request, "snapshot", "--snapshot", flags->snapshot, error) &&
                 value_set_text(request, "name", "--name", flags->name, error) &&
                 json_object_set_new(request, "metadata", value_labels(flags->labels, error)) == 0 &&
                 set_cpus(resources, flags->cpus, error) &&
                 set_size(resources, "memory_mib", "--memory", flags->memory, error) &&
                 set_size(resources, "disk_mib", "--disk", flags->disk, error) &&
                 value_set_duration(request, "idle_timeout", "--idle-timeout", flags->idle_timeout, error) &&
                 value_set_text(request, "idle_action", "--idle-action", flags->idle_action, error) &&
                 value_set_duration(request, "snapshot_interval", "--snapshot-interval",
                                    flags->snapshot_interval, error) &&
                 value_set_text(request, "on_failure", "--on-failure", flags->on_failure, error);
    return valid ? g_steal_pointer(&request) : NULL;
}

void sandbox_flags_clear(SandboxFlags *flags)
{
    g_free(flags->template_ref);
    g_free(flags->image);
    g_free(flags->snapshot);
    g_free(flags->name);
    g_free(flags->cpus);
    g_free(flags->memory);
    g_free(flags->disk);
    g_free(flags->idle_timeout);
    g_free(flags->idle_action);
    g_free(flags->snapshot_interval);
    g_free(flags->on_failure);
    g_strfreev(flags->labels);
}

GOptionEntry *command_flags_options(CommandFlags *flags)
{
    const GOptionEntry options[] = {
        { "workdir", 'w', 0, CLI_ARG_TEXT, &flags->cwd, "Run in this directory; default the user's home",
          "DIR" },
        { "user", 'u', 0, CLI_ARG_TEXT, &flags->user, "Run as this name or uid", "USER[:GROUP]" },
        { "timeout", 0, 0, CLI_ARG_TEXT, &flags->timeout, "Kill the command after 30s, 5m, 2h ...", "TIME" },
        G_OPTION_ENTRY_NULL,
    };
    return g_memdup2(options, sizeof options);
}

json_t *command_flags_request(const CommandFlags *flags, const EnvFlags *env, char *const *argv,
                              GError **error)
{
    g_autoptr(json_t) words = json_array();
    for (char *const *word = argv; *word; word++)
        if (json_array_append_new(words, value_text("the command", *word, error)) < 0)
            return NULL;
    g_autoptr(json_t) request = json_pack("{sO}", "command", words);
    bool valid = env_flags_apply(env, request, error) &&
                 value_set_text(request, "cwd", "--workdir", flags->cwd, error) &&
                 value_set_text(request, "user", "--user", flags->user, error) &&
                 value_set_duration(request, "timeout", "--timeout", flags->timeout, error);
    return valid ? g_steal_pointer(&request) : NULL;
}

void command_flags_clear(CommandFlags *flags)
{
    g_free(flags->cwd);
    g_free(flags->user);
    g_free(flags->timeout);
}
