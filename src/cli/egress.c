#include "base/io.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/listing.h"
#include "cli/refusals.h"
#include "cli/remote_lookup.h"
#include "cli/remote_sandbox.h"
#include "http/sse.h"

#include <stdio.h>

#define ROW_FORMAT "%-15s  %-7s  %-32s  %-9s  %-9s  %s\n"
#define EVENT_MAX_BYTES (64 * KIB)
/* The server speaks at least every 15 s. */
#define SILENCE_MAX_MS MS_PER_MINUTE

static char *local_time(const json_t *entry)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(json_text(entry, "time"), NULL);
    g_autoptr(GDateTime) local = time ? g_date_time_to_local(time) : NULL;
    return local ? g_date_time_format(local, "%b %d %H:%M:%S") : g_strdup("-");
}

static char *details(const json_t *entry)
{
    g_autoptr(GString) text = g_string_new(NULL);
    if (g_str_equal(json_text(entry, "action"), "dropped"))
        g_string_printf(text, "%" JSON_INTEGER_FORMAT " decisions  ",
                        json_integer_value(json_object_get(entry, "count")));
    if (*json_text(entry, "method"))
        g_string_append_printf(text, "%s %s  ", json_text(entry, "method"), json_text(entry, "path"));
    const json_t *secrets = json_object_get(entry, "secrets");
    for (size_t i = 0; i < json_array_size(secrets); i++)
        g_string_append_printf(text, "secret %s  ", json_string_value(json_array_get(secrets, i)) ?: "");
    if (*json_text(entry, "reason"))
        g_string_append(text, json_text(entry, "reason"));
    else if (*json_text(entry, "rule"))
        g_string_append_printf(text, "rule %s", json_text(entry, "rule"));
    return text_printable(g_strchomp(text->str));
}

static void print_entry(const json_t *entry, bool json)
{
    if (json) {
        json_dumpf(entry, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
        putchar('\n');
        return;
    }
    g_autofree char *time = local_time(entry);
    g_autofree char *action = listing_text(entry, "action");
    g_autofree char *destination = egress_destination(entry);
    g_autofree char *sent = listing_size(entry, "sent_bytes");
    g_autofree char *received = listing_size(entry, "received_bytes");
    g_autofree char *rest = details(entry);
    printf(ROW_FORMAT, time, action, destination, sent, received, rest);
}

static void print_heading(bool json)
{
    if (!json)
        printf(ROW_FORMAT, "TIME", "ACTION", "DESTINATION", "SENT", "RECEIVED", "DETAILS");
}

static bool list(Remote *remote, const char *target, bool json, GError **error)
{
    g_autoptr(json_t) entries = lookup_list(remote, ctx_background(), target, error);
    if (entries)
        print_heading(json);
    for (size_t i = 0; i < json_array_size(entries); i++)
        print_entry(json_array_get(entries, i), json);
    return entries != NULL;
}

static bool follow(Remote *remote, const char *target, bool json, GError **error)
{
    if (!remote_request(remote, ctx_background(), "GET", target, NULL, SSE_CONTENT_TYPE, error))
        return false;
    print_heading(json);
    g_autoptr(SseParser) parser = sse_parser_new(EVENT_MAX_BYTES);
    while (fflush(stdout) == 0) {
        char buffer[16 * KIB];
        Ctx patience = ctx_with_timeout(ctx_background(), SILENCE_MAX_MS);
        ssize_t got = http_client_read(remote->http, &patience, buffer, sizeof buffer, NULL);
        if (got <= 0)
            return fail(error, BERTH_ERROR_CLOSED, "lost touch with the server at %s", remote->url);
        if (!sse_parser_feed(parser, buffer, (size_t)got, error))
            return false;
        for (const SseEvent *event; (event = sse_parser_next(parser));) {
            if (g_str_equal(event->name, "closed"))
                return true;
            g_autoptr(json_t) entry = json_loads(event->data, 0, NULL);
            if (json_is_object(entry))
                print_entry(entry, json);
        }
    }
    return fail_errno(error, "cannot write to standard output");
}

static int egress_main(CliCall *call, GError **error)
{
    g_autofree char *data_dir = NULL;
    gboolean denied = FALSE, following = FALSE, json = FALSE;
    const GOptionEntry options[] = {
        { "denied", 0, 0, G_OPTION_ARG_NONE, &denied, "Only what was refused or reset", NULL },
        { "follow", 'f', 0, G_OPTION_ARG_NONE, &following, "Go on until the sandbox is deleted", NULL },
        { "json", 0, 0, G_OPTION_ARG_NONE, &json, "Print each whole, as a line of JSON", NULL },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, options, error))
        return CLI_FAILED;
    g_autoptr(Remote) remote = remote_open(data_dir, REMOTE_OR_REOPEN, ctx_background(), error);
    g_autofree char *id =
        remote ? remote_sandbox_resolve(remote, ctx_background(), call->operands[0], error) : NULL;
    if (!id)
        return CLI_FAILED;
    /* What was dropped may have been refusals. */
    g_autofree char *target =
        g_strconcat("/v1/sandboxes/", id, "/egress", denied ? "?action=deny,reset,dropped" : "", NULL);
    return (following ? follow : list)(remote, target, json, error) ? 0 : CLI_FAILED;
}

const CliCommand cli_egress = {
    .name = "egress",
    .operands = "SANDBOX",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "List what a sandbox reached and what it was refused, oldest first",
    .details = "A deleted sandbox's log stays for a while; give its whole id.\n",
    .examples = "berth egress dev\n"
                "berth egress --denied -f dev\n",
    .main = egress_main,
};
