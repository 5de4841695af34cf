#include "core/spec.h"

#include "base/cleanup.h"
#include "core/bases.h"
#include "core/internal.h"
#include "core/orgs.h"

#include <string.h>

#define METADATA_KEY_MAX_BYTES 256
/* The guest's kernel refuses to start a program with a longer one. */
#define ENV_ENTRY_MAX_BYTES (128 * 1024UL - 1)

static bool has_nul(const json_t *string)
{
    return strlen(json_string_value(string)) != json_string_length(string);
}

static bool check_name(const char *name, GError **error)
{
    if (name && strlen(name) > SANDBOX_NAME_MAX_BYTES)
        return fail_field(error, BERTH_ERROR_INVALID, "name", "a name can have at most %d bytes",
                          SANDBOX_NAME_MAX_BYTES);
    return true;
}

bool spec_check_metadata(json_t *metadata, GError **error)
{
    if (json_object_size(metadata) > SANDBOX_METADATA_MAX_KEYS)
        return fail_field(error, BERTH_ERROR_INVALID, "metadata", "metadata can have at most %d keys",
                          SANDBOX_METADATA_MAX_KEYS);
    size_t total = 0;
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
        const char *key = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        if (!*key || strlen(key) > METADATA_KEY_MAX_BYTES)
            return fail_field(error, BERTH_ERROR_INVALID, "metadata",
                              "a metadata key must have 1 to %d bytes", METADATA_KEY_MAX_BYTES);
        g_autofree char *field = g_strconcat("metadata.", key, NULL);
        if (!json_is_string(value) && !json_is_integer(value) && !json_is_boolean(value))
            return fail_field(error, BERTH_ERROR_WRONG_SHAPE, field,
                              "%s must be a string, an integer or a boolean", field);
        if (json_is_string(value) && has_nul(value))
            return fail_field(error, BERTH_ERROR_INVALID, field, "%s cannot hold a NUL", field);
        total += strlen(key) + json_string_length(value);
    }
    if (total > SANDBOX_METADATA_MAX_BYTES)
        return fail_field(error, BERTH_ERROR_INVALID, "metadata",
                          "metadata can take at most %lu bytes, not %zu", SANDBOX_METADATA_MAX_BYTES, total);
    return true;
}

static bool pack_env(const json_t *env, GString *packed, GError **error)
{
    json_t *object = (json_t *)env;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *name = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        if (!*name || strchr(name, '='))
            return fail_field(error, BERTH_ERROR_INVALID, "env",
                              "\"%.100s\" cannot name a variable: a name is not empty and has no \"=\"",
                              name);
        if (!json_is_string(value) || has_nul(value) ||
            strlen(name) + 1 + json_string_length(value) > ENV_ENTRY_MAX_BYTES)
            return fail_field(error, BERTH_ERROR_INVALID, "env",
                              "the variable \"%.100s\" must be a string of under 128 KiB with no NUL", name);
        g_string_append_printf(packed, "%s=%s%c", name, json_string_value(value), '\0');
    }
    if (packed->len > SANDBOX_ENV_MAX_BYTES)
        return fail_field(error, BERTH_ERROR_INVALID, "env",
                          "the variables can take at most %lu bytes, not %zu", SANDBOX_ENV_MAX_BYTES,
                          packed->len);
    return true;
}

static char *env_purpose(const SandboxRow *row)
{
    return g_strconcat("environment of ", id_format(ID_SANDBOX, &row->id).text, NULL);
}

static bool seal_env(Core *core, const Ctx *ctx, const json_t *env, SandboxRow *row, GError **error)
{
    g_autoptr(GString) packed = g_string_new(NULL);
    if (!pack_env(env, packed, error))
        return false;
    g_autofree char *purpose = env_purpose(row);
    return packed->len == 0 ||
           (row->sealed_env = org_seal(core, ctx, &row->org, purpose, packed->str, packed->len, error));
}

GBytes *spec_open_env(Core *core, const Ctx *ctx, const SandboxRow *row, GError **error)
{
    if (!row->sealed_env)
        return g_bytes_new(NULL, 0);
    g_autofree char *purpose = env_purpose(row);
    return org_open(core, ctx, &row->org, purpose, row->sealed_env, error);
}

static bool resolve_resources(const Config *config, Resources asked, Resources defaults, Resources *out,
                              GError **error)
{
    *out = (Resources){
        .vcpus = asked.vcpus ? asked.vcpus : defaults.vcpus,
        .memory_mib = asked.memory_mib ? asked.memory_mib : defaults.memory_mib,
        .disk_mib = MAX(asked.disk_mib, defaults.disk_mib),
    };
    if (out->vcpus > SANDBOX_VCPUS_MAX)
        return fail_field(error, BERTH_ERROR_INVALID, "resources.vcpu",
                          "a sandbox can have 1 to %d vCPUs, not %u", SANDBOX_VCPUS_MAX, out->vcpus);
    if (out->memory_mib < SANDBOX_MEMORY_MIN_MIB)
        return fail_field(error, BERTH_ERROR_INVALID, "resources.memory_mib",
                          "a sandbox needs at least %d MiB of memory, not %u", SANDBOX_MEMORY_MIN_MIB,
                          out->memory_mib);
    uint32_t most_disk_mib = MAX(config->capacity.max_disk_mib, defaults.disk_mib);
    if (out->disk_mib > most_disk_mib)
        return fail_field(error, BERTH_ERROR_INVALID, "resources.disk_mib",
                          "a disk can have at most %u MiB here ([capacity] max_disk_mib), not %u",
                          most_disk_mib, out->disk_mib);
    return true;
}

static bool check_digest(Core *core, const TemplateChoice *choice, GError **error)
{
    if (!choice->digest)
        return true;
    g_autoptr(Base) base = bases_peek_default(core->bases, error);
    if (base && g_ascii_strcasecmp(base->template->digest, choice->digest) != 0)
        return fail_field(error, BERTH_ERROR_NOT_FOUND, "template", "the template %s is %s here, not %s",
                          choice->name, base->template->digest, choice->digest);
    return base != NULL;
}

SandboxRow *spec_to_row(Core *core, const Ctx *ctx, const Caller *caller, const SandboxSpec *spec,
                        GError **error)
{
    TemplateChoice choice;
    Resources resources;
    if (!template_choose(spec->template_ref, &choice, error) || !check_digest(core, &choice, error) ||
        !check_name(spec->name, error) || !spec_check_metadata(spec->metadata, error) ||
        !resolve_resources(core->config, spec->resources, choice.defaults, &resources, error))
        return NULL;

    int64_t now_us = clock_wall_us();
    g_autoptr(SandboxRow) row = g_new(SandboxRow, 1);
    *row = (SandboxRow){
        .id = uuid_random(),
        .org = caller->org,
        .name = g_strdup(spec->name),
        .state = SANDBOX_CREATING,
        .template_name = g_strdup(choice.name),
        .resources = resources,
        .metadata = spec->metadata ? json_deep_copy(spec->metadata) : json_object(),
        .idle_timeout_ms = spec->idle_timeout_ms,
        .idle_action = spec->idle_action,
        .node = g_strdup(core->node),
        .created_us = now_us,
        .updated_us = now_us,
        .active_us = now_us,
    };
    return seal_env(core, ctx, spec->env, row, error) ? g_steal_pointer(&row) : NULL;
}
