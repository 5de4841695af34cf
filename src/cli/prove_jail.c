#include "base/cleanup.h"
#include "base/fs.h"
#include "cli/cli.h"
#include "cli/settings.h"
#include "core/host.h"
#include "keeper/proof.h"

#include <stdio.h>

#define PROOF_TIMEOUT_MS (60 * MS_PER_SECOND)

static const char *const verdict_names[] = {
    [PROOF_HELD] = "held",
    [PROOF_UNPROVEN] = "unproven",
    [PROOF_BREACHED] = "breached",
};

static const char *outcome_name(int number)
{
    const char *name = number ? strerrorname_np(number) : "succeeds";
    return name ? name : "fails";
}

static void print_text(const GArray *results)
{
    const char *format = "%-7s %-23s %-13s %-13s %s\n";
    printf(format, "PLACE", "ATTEMPT", "INSIDE", "OUTSIDE", "VERDICT");
    for (unsigned i = 0; i < results->len; i++) {
        const ProofResult *result = &g_array_index(results, ProofResult, i);
        printf(format, result->place, result->attempt, outcome_name(result->inside_errno),
               outcome_name(result->outside_errno), verdict_names[proof_verdict(result)]);
    }
}

static void print_json(const GArray *results)
{
    g_autoptr(json_t) list = json_array();
    for (unsigned i = 0; i < results->len; i++) {
        const ProofResult *result = &g_array_index(results, ProofResult, i);
        json_array_append_new(list, json_pack("{ss ss ss ss ss}", "place", result->place, "attempt",
                                              result->attempt, "inside", outcome_name(result->inside_errno),
                                              "outside", outcome_name(result->outside_errno), "verdict",
                                              verdict_names[proof_verdict(result)]));
    }
    json_dumpf(list, stdout, JSON_INDENT(2));
    putchar('\n');
}

static int prove_jail_main(CliCall *call, GError **error)
{
    g_auto(SettingsFlags) flags = { 0 };
    gboolean json = FALSE;
    const GOptionEntry options[] = {
        SETTINGS_OPTION_CONFIG(&flags),
        SETTINGS_OPTION_DATA_DIR(&flags),
        { "json", 0, 0, G_OPTION_ARG_NONE, &json, "Print the results as JSON", NULL },
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(Config) config = cli_parse(call, options, error) ? settings_load(&flags, error) : NULL;
    Ctx ctx = ctx_with_timeout(ctx_background(), PROOF_TIMEOUT_MS);
    g_autoptr(VmmHost) vmm = config ? host_choose_vmm(config, &ctx, error) : NULL;
    if (!vmm || !fs_make_dirs(config->server.data_dir, error))
        return CLI_FAILED;
    g_autoptr(GArray) results = proof_run(vmm, &config->jail, config->server.data_dir, &ctx, error);
    if (!results)
        return CLI_FAILED;

    (json ? print_json : print_text)(results);
    for (unsigned i = 0; i < results->len; i++)
        if (proof_verdict(&g_array_index(results, ProofResult, i)) != PROOF_HELD)
            return 1;
    return 0;
}

const CliCommand cli_prove_jail = {
    .name = "prove-jail",
    .summary = "Try to get out of a keeper's jail and a VMM's, and the same outside them",
    .details = "Run it as the user who runs the server, with the same settings. It starts no\n"
               "guest, and touches only what it makes for the purpose. It exits with 1 unless\n"
               "every attempt fails inside and succeeds outside.\n",
    .examples = "berth prove-jail --json\n",
    .main = prove_jail_main,
};
