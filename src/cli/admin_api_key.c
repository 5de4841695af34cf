#include "catalog/api_keys.h"
#include "cli/admin.h"
#include "cli/remote_lookup.h"
#include "cli/values.h"

#include <stdio.h>

#define ROW_FORMAT "%-12s  %-9s  %-7s  %-9s  %-9s  %s\n"

typedef struct {
    char *role, *expires_in;
    gboolean all;
} KeyFlags;

static void key_flags_clear(KeyFlags *flags)
{
    g_free(flags->role);
    g_free(flags->expires_in);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KeyFlags, key_flags_clear)

/* The key alone goes to standard output, for a pipe. */
static void print_secret(const json_t *answer)
{
    const json_t *key = json_object_get(answer, "api_key");
    cli_say("made %s, with the role %s in %s; it cannot be shown again", json_text(key, "id"),
            json_text(key, "role"), json_text(key, "organization"));
    g_autofree char *secret = listing_text(answer, "secret");
    puts(secret);
}

static int create(const Admin *admin, GError **error)
{
    const KeyFlags *flags = admin->flags;
    g_autoptr(json_t) request = json_object();
    if (!value_set_text(request, "name", "the name", admin->operands[0], error) ||
        !value_set_text(request, "role", "--role", flags->role, error) ||
        !value_set_duration(request, "expires_in", "--expires-in", flags->expires_in, error))
        return CLI_FAILED;
    return admin_show(admin, admin_org_call(admin, "POST", "/api-keys", request, error), print_secret);
}

static json_t *fetch(const Admin *admin, bool all, GError **error)
{
    g_autofree char *target = admin_org_target(admin, "/api-keys");
    json_t *keys = lookup_list(admin->remote, ctx_background(), target, error);
    for (size_t i = json_array_size(keys); !all && i-- > 0;)
        if (!g_str_equal(json_text(json_array_get(keys, i), "state"), "active"))
            json_array_remove(keys, i);
    return keys;
}

static void print_table(const json_t *keys)
{
    printf(ROW_FORMAT, "ID", "ROLE", "STATE", "CREATED", "EXPIRES", "NAME");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        g_autofree char *id = listing_short_id(key, "id");
        g_autofree char *role = listing_text(key, "role");
        g_autofree char *state = listing_text(key, "state");
        g_autofree char *created = listing_time(key, "created_at");
        g_autofree char *expires = listing_time(key, "expires_at");
        g_autofree char *name = listing_text(key, "name");
        printf(ROW_FORMAT, id, role, state, created, expires, name);
    }
}

static int list(const Admin *admin, GError **error)
{
    const KeyFlags *flags = admin->flags;
    return admin_show(admin, fetch(admin, flags->all, error), print_table);
}

static void print_revoked(const json_t *key)
{
    g_autofree char *id = listing_text(key, "id");
    puts(id);
}

static int revoke_key(const Admin *admin, GError **error)
{
    static const LookupKind kind = { "active API key", "active API keys", ID_API_KEY, "name",
                                     "berth admin api-key ls" };
    g_autofree char *id = lookup_whole_id(ID_API_KEY, admin->operands[0]);
    g_autoptr(json_t) keys = id ? NULL : fetch(admin, false, error);
    if (!id && !(keys && (id = lookup_one(&kind, keys, admin->operands[0], error))))
        return CLI_FAILED;
    g_autofree char *rest = g_strconcat("/api-keys/", id, ":revoke", NULL);
    return admin_show(admin, admin_org_call(admin, "POST", rest, NULL, error), print_revoked);
}

static int api_key_main(CliCall *call, GError **error)
{
    static const AdminAction actions[] = {
        { "create", 1, 1, create },
        { "ls", 0, 0, list },
        { "revoke", 1, 1, revoke_key },
        { 0 },
    };
    g_auto(KeyFlags) flags = { 0 };
    const GOptionEntry options[] = {
        { "role", 0, 0, CLI_ARG_TEXT, &flags.role, "create: read-only, member, admin or operator", "ROLE" },
        { "expires-in", 0, 0, CLI_ARG_TEXT, &flags.expires_in, "create: end it after this long", "TIME" },
        { "all", 'a', 0, G_OPTION_ARG_NONE, &flags.all, "ls: also those that have ended", NULL },
        G_OPTION_ENTRY_NULL,
    };
    return admin_run(call, &(AdminGroup){ actions, options, &flags, .takes_org = true }, error);
}

const CliCommand cli_admin_api_key = {
    .name = "admin api-key",
    .operands = "create NAME | ls | revoke KEY",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Create, list and revoke API keys",
    .details = "`create` prints the key, once. Its role is member unless --role says otherwise.\n"
               "`revoke` takes a key's name or the start of its id. It also ends the key's open\n"
               "streams, and the tokens that it obtained. This takes an admin's key.\n",
    .examples = "berth admin api-key create ci --expires-in 90d\n"
                "berth admin api-key create alice --org acme --role admin\n"
                "berth admin api-key revoke ci\n",
    .main = api_key_main,
};
