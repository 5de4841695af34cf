#include "cli/cli.h"
#include "cli/interrupts.h"
#include "cli/meter.h"
#include "cli/settings.h"
#include "image/system.h"

#include <stdio.h>
#include <string.h>

static int build_base(const Config *config, bool rebuild, GError **error)
{
    g_autoptr(Interrupts) interrupts = interrupts_watch(error);
    if (!interrupts)
        return CLI_FAILED;
    Ctx ctx = ctx_with_cancel(ctx_background(), interrupts->first);
    ImageSettings settings = {
        .cache_dir = config->cache.dir,
        .mirror = config->image.mirror,
        .suite = config->image.suite,
    };
    Meter meter = meter_start();
    Progress progress = meter_progress(&meter);
    g_autoptr(SystemImages) images = system_images_ensure(&settings, &ctx, rebuild, &progress, error);
    meter_clear(&meter);
    if (!images)
        return interrupts_status(interrupts, error);
    printf("the template base@sha256:%s is ready\n", digest_format(&images->base_digest).text);
    return 0;
}

static int template_main(CliCall *call, GError **error)
{
    g_auto(SettingsFlags) flags = { 0 };
    gboolean rebuild = FALSE;
    const GOptionEntry options[] = {
        { "rebuild", 0, 0, G_OPTION_ARG_NONE, &rebuild, "Build anew from today's packages", NULL },
        SETTINGS_OPTION_CONFIG(&flags),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, options, error))
        return CLI_FAILED;
    if (strcmp(call->operands[0], "build") != 0)
        return cli_fail(error, BERTH_ERROR_INVALID, "unknown action '%s'; try `berth template build base`",
                        call->operands[0]);
    if (strcmp(call->operands[1], "base") != 0)
        return cli_fail(error, BERTH_ERROR_NOT_FOUND, "unknown template '%s'; only `base` can be built",
                        call->operands[1]);
    g_autoptr(Config) config = settings_load(&flags, error);
    return config ? build_base(config, rebuild, error) : CLI_FAILED;
}

const CliCommand cli_template = {
    .name = "template",
    .operands = "build base",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "Build the base template",
    .details = "It needs no server, and does nothing if the cache (BERTH_CACHE_DIR) has the\n"
               "template already. A server that finds none builds it by itself.\n",
    .examples = "berth template build base\n"
                "berth template build base --rebuild\n",
    .main = template_main,
};
