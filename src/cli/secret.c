#include "base/crypto.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/each.h"
#include "cli/interrupts.h"
#include "cli/listing.h"
#include "cli/remote_lookup.h"
#include "cli/terminal.h"
#include "gateway/credential.h"

#include <stdio.h>
#include <string.h>

#define ROW_FORMAT "%-24s  %-7s  %-9s  %s\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
/* Leaves room for what is trimmed, and to tell that a value is too long. */
#define INPUT_BYTES (POLICY_VALUE_MAX_BYTES + 64)

typedef struct {
    char *data_dir;
    char **hosts;
    gboolean any_host, force;
    ListingMode mode;
} Options;

static void options_clear(Options *options)
{
    g_free(options->data_dir);
    g_strfreev(options->hosts);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Options, options_clear)

static char *target_of(const char *name, GError **error)
{
    return secret_name_check(name, error) ? g_strconcat("/v1/secrets/", name, NULL) : NULL;
}

/* From a terminal, one line. Returns its size, or -1. */
static ssize_t read_input(const Ctx *ctx, bool typed, char *input, GError **error)
{
    size_t size = 0;
    while (size < INPUT_BYTES && !(typed && size > 0 && input[size - 1] == '\n')) {
        ssize_t got = stdio_read(ctx, STDIN_FILENO, input + size, INPUT_BYTES - size, error);
        if (got <= 0)
            return got < 0 ? -1 : (ssize_t)size;
        size += (size_t)got;
    }
    return (ssize_t)size;
}

static json_t *read_value(const char *name, const Ctx *ctx, GError **error)
{
    bool typed = isatty(STDIN_FILENO);
    g_auto(RawMode) hidden = { 0 };
    if (typed && !hidden_mode_enter(&hidden, error))
        return NULL;
    if (typed)
        fprintf(stderr, "Value of %s: ", name);
    auto_wiped char *input = g_malloc0(INPUT_BYTES + 1);
    ssize_t got = read_input(ctx, typed, input, error);
    if (got < 0)
        return NULL;

    const char *start = input + (g_str_has_prefix(input, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
    const char *end = input + got;
    while (got < INPUT_BYTES && end > start && (end[-1] == '\n' || end[-1] == '\r'))
        end--;
    if (!secret_value_check(start, (size_t)(end - start), error))
        return NULL;
    return json_stringn(start, (size_t)(end - start))
               ?: fail_null(error, BERTH_ERROR_INVALID, "the value is not UTF-8 text");
}

static bool set_hosts(const Options *options, json_t *request, GError **error)
{
    if (options->hosts && options->any_host)
        return fail(error, BERTH_ERROR_INVALID, "give --host or --any-host, not both");
    if (!options->hosts)
        return !options->any_host || json_object_set_new(request, "hosts", json_null()) == 0;
    json_t *hosts = json_array();
    json_object_set_new(request, "hosts", hosts);
    g_autofree char *list = g_strjoinv(",", options->hosts);
    g_autoptr(GArray) rules = rule_parse_list(list, error);
    for (guint i = 0; rules && i < rules->len; i++) {
        g_autofree char *text = rule_format(&g_array_index(rules, Rule, i));
        json_array_append_new(hosts, json_string(text));
    }
    return rules || fail_prefix(error, "--host");
}

static bool store(const Options *options, const char *name, const Ctx *ctx, GError **error)
{
    g_autofree char *target = target_of(name, error);
    g_autoptr(json_t) request = json_object();
    if (!target || !set_hosts(options, request, error) ||
        json_object_set_new(request, "value", read_value(name, ctx, error)) != 0)
        return false;
    /* It goes into the data directory, where the server of a later `berth run` finds it. */
    g_autoptr(Remote) remote = remote_open(options->data_dir, REMOTE_OR_START, ctx, error);
    g_autoptr(json_t) secret = remote ? remote_call(remote, ctx, "PUT", target, request, error) : NULL;
    if (secret && options->mode.json)
        json_print(secret);
    return secret != NULL;
}

static int set(const Options *options, const char *name, GError **error)
{
    g_autoptr(Interrupts) interrupts = interrupts_watch(error);
    if (!interrupts)
        return CLI_FAILED;
    Ctx ctx = ctx_with_cancel(ctx_background(), interrupts->first);
    return store(options, name, &ctx, error) ? 0 : interrupts_status(interrupts, error);
}

static char *hosts_text(const json_t *hosts)
{
    g_autoptr(GString) text = g_string_new(!json_is_array(hosts)    ? "any"
                                           : json_array_size(hosts) ? ""
                                                                    : "none");
    for (size_t i = 0; i < json_array_size(hosts); i++)
        g_string_append_printf(text, "%s%s", i ? ", " : "",
                               json_string_value(json_array_get(hosts, i)) ?: "");
    return text_printable(text->str);
}

static void print_row(const json_t *secret, bool name_only)
{
    g_autofree char *name = listing_text(secret, "name");
    g_autofree char *version =
        g_strdup_printf("%" JSON_INTEGER_FORMAT, json_integer_value(json_object_get(secret, "version")));
    g_autofree char *updated = listing_time(secret, "updated_at");
    g_autofree char *hosts = hosts_text(json_object_get(secret, "hosts"));
    if (name_only)
        puts(name);
    else
        printf(ROW_FORMAT, name, version, updated, hosts);
}

static int list(Remote *remote, const ListingMode *mode, GError **error)
{
    g_autoptr(json_t) secrets = lookup_list(remote, ctx_background(), "/v1/secrets", error);
    if (!secrets)
        return CLI_FAILED;
    if (mode->json && !mode->quiet) {
        json_print(secrets);
        return 0;
    }
    if (!mode->quiet)
        printf(ROW_FORMAT, "NAME", "VERSION", "UPDATED", "HOSTS");
    for (size_t i = 0; i < json_array_size(secrets); i++)
        print_row(json_array_get(secrets, i), mode->quiet);
    return 0;
}

static bool remove_one(Remote *remote, const char *name, const void *data, GError **error)
{
    g_autofree char *target = target_of(name, error);
    g_autoptr(json_t) answer =
        target ? remote_call(remote, ctx_background(), "DELETE", target, NULL, error) : NULL;
    return answer != NULL;
}

static int secret_main(CliCall *call, GError **error)
{
    g_auto(Options) options = { 0 };
    const GOptionEntry entries[] = {
        { "host", 0, 0, CLI_ARG_TEXTS, &options.hosts, "set: no policy may send it anywhere else", "HOST" },
        { "any-host", 0, 0, G_OPTION_ARG_NONE, &options.any_host, "set: drop the hosts that it had", NULL },
        { "quiet", 'q', 0, G_OPTION_ARG_NONE, &options.mode.quiet, "ls: print only the names", NULL },
        { "json", 0, 0, G_OPTION_ARG_NONE, &options.mode.json, "set, ls: print all but the value as JSON",
          NULL },
        { "force", 'f', 0, G_OPTION_ARG_NONE, &options.force, "rm: one that does not exist is no error",
          NULL },
        REMOTE_OPTION_DATA_DIR(&options.data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, entries, error))
        return CLI_FAILED;
    const char *action = call->operands[0];
    bool sets = g_str_equal(action, "set") && call->operand_count >= 2;
    if (sets && (call->operand_count > 2 || strchr(call->operands[1], '=')))
        return cli_fail(
            error, BERTH_ERROR_INVALID,
            "a value on the command line stays in the shell's history; pipe it in, or leave it out "
            "to be asked");
    if (sets)
        return set(&options, call->operands[1], error);

    bool lists = g_str_equal(action, "ls") && call->operand_count == 1;
    if (!lists && !(g_str_equal(action, "rm") && call->operand_count >= 2))
        return cli_fail(error, BERTH_ERROR_INVALID, "`berth secret` takes %s", call->command->operands);
    g_autoptr(Remote) remote = remote_open(options.data_dir, REMOTE_OR_REOPEN, ctx_background(), error);
    if (!remote)
        return CLI_FAILED;
    return lists ? list(remote, &options.mode, error)
                 : each_operand(options.data_dir, call->operands + 1, options.force, remove_one, NULL, error);
}

const CliCommand cli_secret = {
    .name = "secret",
    .operands = "set NAME | ls | rm NAME...",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Store secrets that sandboxes can use but never see",
    .details = "`set` reads the value from standard input, or asks for it. Running sandboxes use\n"
               "a new value at once. No command shows a value. No server need be running.\n",
    .examples = "berth secret set token --host api.example.com\n"
                "printenv API_TOKEN | berth secret set token\n"
                "berth run --credential api.example.com=token curl https://api.example.com/me\n",
    .main = secret_main,
};
