/* `berth login`, `logout`, `context` and `whoami`. */
#include "base/crypto.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/interrupts.h"
#include "cli/keychain.h"
#include "cli/listing.h"
#include "cli/remote.h"
#include "cli/terminal.h"

#include <stdio.h>
#include <string.h>

#define KEY_INPUT_BYTES 256
#define NAME_MAX_BYTES 255
#define ROW_FORMAT "%s %-20s  %-16s  %-9s  %s\n"

static bool check_name(const char *name, GError **error)
{
    size_t size = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.:");
    return (size > 0 && size <= NAME_MAX_BYTES && !name[size] && *name != '-' &&
            !g_str_equal(name, CONTEXT_LOCAL)) ||
           fail(error, BERTH_ERROR_INVALID,
                "a context's name is letters, digits and \"-_.:\", and is not \"" CONTEXT_LOCAL
                "\"; give one with --name");
}

/* The first line. It is never an argument, which other users and the shell's history would see. */
static char *read_key(const Ctx *ctx, GError **error)
{
    bool typed = isatty(STDIN_FILENO);
    g_auto(RawMode) hidden = { 0 };
    if (typed && !hidden_mode_enter(&hidden, error))
        return NULL;
    if (typed)
        fputs("API key: ", stderr);
    auto_wiped char *input = g_malloc0(KEY_INPUT_BYTES + 1);
    for (size_t size = 0; size < KEY_INPUT_BYTES && !strchr(input, '\n');) {
        ssize_t got = stdio_read(ctx, STDIN_FILENO, input + size, KEY_INPUT_BYTES - size, error);
        if (got < 0)
            return NULL;
        if (got == 0)
            break;
        size += (size_t)got;
    }
    input[strcspn(input, "\n")] = '\0';
    g_strstrip(input);
    if (!*input || input[strspn(input, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_")])
        return fail_null(error, BERTH_ERROR_INVALID,
                         "type or pipe in an API key, which is \"berth_\" and 40 hex digits");
    return g_strdup(input);
}

static bool remember(const char *name, const Remote *remote, const json_t *key, GError **error)
{
    g_autoptr(Keychain) keychain = keychain_open(true, error);
    if (!keychain)
        return false;
    json_object_set_new(keychain->contexts, name,
                        json_pack("{so ss ss ss}", "url", json_lossy_string(remote->url), "token",
                                  remote->token, "organization", json_text(key, "organization"), "role",
                                  json_text(key, "role")));
    keychain_set_current(keychain, name);
    return keychain_save(keychain, error);
}

static void warn_if_overridden(void)
{
    const char *variable = remote_overriding_variable();
    if (variable)
        cli_say("%s is set, and commands follow it in place of the current context; unset it", variable);
}

static bool log_in(const char *url, const char *given_name, const Ctx *ctx, GError **error)
{
    g_auto(BaseUrl) base = { 0 };
    if (!base_url_parse(url, &base, error))
        return false;
    const char *name = given_name ?: base.address.host;
    if (!check_name(name, error))
        return false;
    if (g_ascii_strncasecmp(url, "https:", strlen("https:")) != 0 && !address_is_loopback(&base.address))
        cli_say("%s is not https, so the key crosses the network in the clear", url);
    auto_wiped char *token = read_key(ctx, error);
    g_autoptr(Remote) remote = token ? remote_new(url, token, "nothing was saved", error) : NULL;
    g_autoptr(json_t) key = remote ? remote_call(remote, ctx, "GET", "/v1/whoami", NULL, error) : NULL;
    if (!key || !remember(name, remote, key, error))
        return false;
    cli_say("logged in to %s as %s, with the role %s; the context is now %s", json_text(key, "organization"),
            json_text(key, "name"), json_text(key, "role"), name);
    warn_if_overridden();
    return true;
}

static int login_main(CliCall *call, GError **error)
{
    g_autofree char *name = NULL;
    const GOptionEntry options[] = {
        { "name", 0, 0, CLI_ARG_TEXT, &name, "Call the context this, and not after its host", "NAME" },
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(Interrupts) interrupts = cli_parse(call, options, error) ? interrupts_watch(error) : NULL;
    if (!interrupts)
        return CLI_FAILED;
    Ctx ctx = ctx_with_cancel(ctx_background(), interrupts->first);
    return log_in(call->operands[0], name, &ctx, error) ? 0 : interrupts_status(interrupts, error);
}

static int logout_main(CliCall *call, GError **error)
{
    g_autoptr(Keychain) keychain =
        cli_parse(call, (GOptionEntry[]){ G_OPTION_ENTRY_NULL }, error) ? keychain_open(true, error) : NULL;
    if (!keychain)
        return CLI_FAILED;
    const char *name = call->operands[0] ?: remote_named_context() ?: keychain->current;
    if (g_str_equal(name, CONTEXT_LOCAL))
        return cli_fail(error, BERTH_ERROR_INVALID,
                        "name a context to log out of; `berth context ls` lists them");
    if (!keychain_find(keychain, name, error))
        return CLI_FAILED;
    json_object_del(keychain->contexts, name);
    if (g_str_equal(name, keychain->current))
        keychain_set_current(keychain, CONTEXT_LOCAL);
    return keychain_save(keychain, error) ? 0 : CLI_FAILED;
}

static json_t *context_json(const Keychain *keychain, const char *name, const json_t *context)
{
    return json_pack("{ss sb sO? sO? sO?}", "name", name, "current", g_str_equal(name, keychain->current),
                     "url", json_object_get(context, "url"), "organization",
                     json_object_get(context, "organization"), "role", json_object_get(context, "role"));
}

static void print_contexts(const json_t *contexts)
{
    printf(ROW_FORMAT, " ", "NAME", "ORGANIZATION", "ROLE", "URL");
    for (size_t i = 0; i < json_array_size(contexts); i++) {
        const json_t *context = json_array_get(contexts, i);
        g_autofree char *name = listing_text(context, "name");
        g_autofree char *org = listing_text(context, "organization");
        g_autofree char *role = listing_text(context, "role");
        g_autofree char *url = listing_text(context, "url");
        printf(ROW_FORMAT, json_is_true(json_object_get(context, "current")) ? "*" : " ", name, org, role,
               url);
    }
}

static bool list_contexts(const ListingMode *mode, GError **error)
{
    g_autoptr(Keychain) keychain = keychain_open(false, error);
    if (!keychain)
        return false;
    g_autoptr(json_t) all = json_pack("[o]", context_json(keychain, CONTEXT_LOCAL, NULL));
    const char *name;
    json_t *context;
    json_object_foreach (keychain->contexts, name, context)
        json_array_append_new(all, context_json(keychain, name, context));
    listing_print(all, mode, print_contexts);
    return true;
}

static bool use_context(const char *name, GError **error)
{
    g_autoptr(Keychain) keychain = keychain_open(true, error);
    if (!keychain || (!g_str_equal(name, CONTEXT_LOCAL) && !keychain_find(keychain, name, error)))
        return false;
    keychain_set_current(keychain, name);
    if (!keychain_save(keychain, error))
        return false;
    warn_if_overridden();
    return true;
}

static int context_main(CliCall *call, GError **error)
{
    ListingMode mode = { 0 };
    const GOptionEntry options[] = {
        { "json", 0, 0, G_OPTION_ARG_NONE, &mode.json, "ls: print them as JSON, without their keys", NULL },
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, options, error))
        return CLI_FAILED;
    const char *action = call->operands[0] ?: "ls";
    if (g_str_equal(action, "ls") && call->operand_count < 2)
        return list_contexts(&mode, error) ? 0 : CLI_FAILED;
    if (g_str_equal(action, "use") && call->operand_count == 2)
        return use_context(call->operands[1], error) ? 0 : CLI_FAILED;
    return cli_fail(error, BERTH_ERROR_INVALID, "`berth context` takes %s", call->command->operands);
}

static void print_key(const json_t *key)
{
    static const char *const fields[] = { "url", "organization", "role", "name", "id", "expires_at" };
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        g_autofree char *text = listing_text(key, fields[i]);
        printf("%-12s  %s\n", fields[i], text);
    }
}

static int whoami_main(CliCall *call, GError **error)
{
    g_autofree char *data_dir = NULL;
    ListingMode mode = { 0 };
    const GOptionEntry options[] = {
        { "json", 0, 0, G_OPTION_ARG_NONE, &mode.json, "Print the answer as JSON", NULL },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    const Ctx *ctx = ctx_background();
    g_autoptr(Remote) remote =
        cli_parse(call, options, error) ? remote_open(data_dir, REMOTE_ANY, ctx, error) : NULL;
    g_autoptr(json_t) key = remote ? remote_call(remote, ctx, "GET", "/v1/whoami", NULL, error) : NULL;
    if (!key)
        return CLI_FAILED;
    json_object_set_new(key, "url", json_lossy_string(remote->url));
    listing_print(key, &mode, print_key);
    return 0;
}

const CliCommand cli_login = {
    .name = "login",
    .operands = "URL",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Save a server's address and an API key as a context, and use it",
    .details = "It asks for the key, or reads it from standard input, and tries it before saving.\n",
    .examples = "berth login https://berth.example.com\n"
                "berth login https://berth.example.com --name ci < key.txt\n",
    .main = login_main,
};

const CliCommand cli_logout = {
    .name = "logout",
    .operands = "[CONTEXT]",
    .max_operands = 1,
    .summary = "Forget a context and its key",
    .details = "The key stays valid until `berth admin api-key revoke` ends it.\n",
    .examples = "berth logout\n"
                "berth logout ci\n",
    .main = logout_main,
};

const CliCommand cli_context = {
    .name = "context",
    .operands = "ls | use CONTEXT",
    .max_operands = 2,
    .summary = "List contexts, or choose the one that commands use",
    .details = "The context \"local\" is this host's own server. For one command, put\n"
               "--context NAME before it, or set BERTH_CONTEXT.\n",
    .examples = "berth context use local\n"
                "berth --context ci ls\n",
    .main = context_main,
};

const CliCommand cli_whoami = {
    .name = "whoami",
    .summary = "Show the server, organization and API key that commands use",
    .examples = "berth whoami\n",
    .main = whoami_main,
};
