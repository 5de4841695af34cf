#include "api/ports/pass.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/listing.h"
#include "cli/remote_lookup.h"
#include "cli/remote_sandbox.h"

#include <stdio.h>

static void print_table(const json_t *ports)
{
    printf("%-6s %-10s  %s\n", "PORT", "VISIBILITY", "URL");
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const json_t *port = json_array_get(ports, i);
        g_autofree char *visibility = listing_text(port, "visibility");
        g_autofree char *url = listing_text(port, "url");
        printf("%-6lld %-10s  %s\n", json_integer_value(json_object_get(port, "port")), visibility, url);
    }
}

static bool list(Remote *remote, const char *id, const ListingMode *mode, GError **error)
{
    g_autofree char *target = g_strdup_printf("/v1/sandboxes/%s/ports", id);
    g_autoptr(json_t) ports = lookup_list(remote, ctx_background(), target, error);
    if (ports)
        listing_print(ports, mode, print_table);
    return ports != NULL;
}

static void print_link(const json_t *opened)
{
    const char *token = json_text(opened, "token");
    g_autofree char *link =
        g_strconcat(json_text(opened, "url"), *token ? "/?" PASS_PARAMETER "=" : "/", token, NULL);
    g_autofree char *printable = text_printable(link);
    puts(printable);
}

static int port_main(CliCall *call, GError **error)
{
    g_autofree char *data_dir = NULL;
    ListingMode mode = { 0 };
    gboolean is_public = FALSE;
    const GOptionEntry options[] = {
        { "public", 0, 0, G_OPTION_ARG_NONE, &is_public, "open: let anybody in, with no token", NULL },
        { "json", 0, 0, G_OPTION_ARG_NONE, &mode.json, "Print the server's answer as JSON", NULL },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, options, error))
        return CLI_FAILED;
    const char *action = call->operands[0];
    bool opens = g_str_equal(action, "open");
    guint64 port = 0;
    if (call->operand_count == 2 ? !g_str_equal(action, "ls") : !opens && !g_str_equal(action, "close"))
        return cli_fail(error, BERTH_ERROR_INVALID, "`berth port` takes %s", call->command->operands);
    if (call->operands[2] && !g_ascii_string_to_unsigned(call->operands[2], 10, 1, UINT16_MAX, &port, NULL))
        return cli_fail(error, BERTH_ERROR_INVALID, "'%s' is not a port, from 1 to 65535", call->operands[2]);

    const Ctx *ctx = ctx_background();
    g_autoptr(Remote) remote = remote_open(data_dir, REMOTE_ANY, ctx, error);
    g_autofree char *id = remote ? remote_sandbox_resolve(remote, ctx, call->operands[1], error) : NULL;
    if (!id)
        return CLI_FAILED;
    if (!port)
        return list(remote, id, &mode, error) ? 0 : CLI_FAILED;

    g_autofree char *target = g_strdup_printf("/v1/sandboxes/%s/ports/%u/%s", id, (unsigned)port, action);
    g_autoptr(json_t) request = json_pack("{ss}", "visibility", is_public ? "public" : "private");
    g_autoptr(json_t) answer = remote_call(remote, ctx, "POST", target, opens ? request : NULL, error);
    if (answer && mode.json)
        json_print(answer);
    else if (answer && opens)
        print_link(answer);
    return answer ? 0 : CLI_FAILED;
}

const CliCommand cli_port = {
    .name = "port",
    .operands = "open SANDBOX PORT | close SANDBOX PORT | ls SANDBOX",
    .min_operands = 2,
    .max_operands = 3,
    .summary = "Give a sandbox's port a URL, or take it away",
    .details = "`open` prints a link for a browser. Unless the port is public, the link holds\n"
               "its token, and opening the port again makes a new one.\n",
    .examples = "berth port open dev 3000\n"
                "berth port close dev 3000\n",
    .main = port_main,
};
