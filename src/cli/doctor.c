#include "base/cleanup.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/doctor_checks.h"
#include "cli/settings.h"

#include <stdio.h>
#include <string.h>

#define LINE_COLUMNS 100

static const char *const verdict_names[] = {
    [VERDICT_OK] = "ok",
    [VERDICT_WARNING] = "warning",
    [VERDICT_FAILED] = "failed",
};

static void print_row(const char *verdict, const char *name, const char *label, const char *text)
{
    g_autofree char *printable = text_printable(text);
    g_auto(GStrv) words = g_strsplit(printable, " ", -1);
    int indent = printf("%-8s %-11s%s", verdict, name, label);
    int column = indent;
    for (char **word = words; *word; word++) {
        if (column > indent && column + 1 + (int)strlen(*word) > LINE_COLUMNS)
            column = printf("\n%*s", indent, "") - 1;
        column += printf(" %s", *word);
    }
    putchar('\n');
}

static void print_text(const GArray *findings, bool ready)
{
    for (unsigned i = 0; i < findings->len; i++) {
        const Finding *found = &g_array_index(findings, Finding, i);
        print_row(verdict_names[found->verdict], found->name, "", found->detail);
        if (found->fix)
            print_row("", "", " fix:", found->fix);
    }
    printf("\nThis host %s run sandboxes.\n", ready ? "can" : "cannot");
}

static void print_json(const GArray *findings, bool ready)
{
    json_t *checks = json_array();
    for (unsigned i = 0; i < findings->len; i++) {
        const Finding *found = &g_array_index(findings, Finding, i);
        json_array_append_new(checks, json_pack("{ss ss so so}", "name", found->name, "status",
                                                verdict_names[found->verdict], "detail",
                                                json_lossy_string(found->detail), "fix",
                                                json_lossy_string(found->fix)));
    }
    g_autoptr(json_t) report = json_pack("{sb so}", "ready", ready, "checks", checks);
    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
}

static int doctor_main(CliCall *call, GError **error)
{
    g_auto(SettingsFlags) flags = { 0 };
    gboolean json = FALSE;
    const GOptionEntry options[] = {
        SETTINGS_OPTION_CONFIG(&flags),
        SETTINGS_OPTION_DATA_DIR(&flags),
        { "json", 0, 0, G_OPTION_ARG_NONE, &json, "Print the findings as JSON", NULL },
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, options, error))
        return CLI_FAILED;
    g_autoptr(Config) config = settings_load(&flags, error);
    if (!config)
        return CLI_FAILED;

    g_autoptr(GArray) findings = doctor_examine(config, ctx_background());
    bool ready = true;
    for (unsigned i = 0; i < findings->len; i++)
        ready = ready && g_array_index(findings, Finding, i).verdict != VERDICT_FAILED;
    if (json)
        print_json(findings, ready);
    else
        print_text(findings, ready);
    return ready ? 0 : 1;
}

const CliCommand cli_doctor = {
    .name = "doctor",
    .summary = "Check this host, and name the fix for each lack",
    .details = "Run it as the user who will run the server, with the same settings. It starts\n"
               "no guest, and exits with 1 if a sandbox could not run.\n",
    .examples = "berth doctor\n"
                "berth doctor --config berth.ini --json\n",
    .main = doctor_main,
};
