#include "verify/report.h"

#include "base/text.h"
#include "core/host.h"
#include "vmm/cpu.h"

#include <sys/utsname.h>

static const char *const outcome_names[OUTCOME_COUNT] = { "passed", "failed", "unproven", "opened",
                                                          "not_checked" };

Outcome outcome_of(bool twin_got_through, bool got_through)
{
    return got_through ? OUTCOME_FAILED : twin_got_through ? OUTCOME_PASSED : OUTCOME_UNPROVEN;
}

static json_t *describe_host(const Config *config)
{
    struct utsname system;
    uname(&system);
    g_autofree char *distribution = g_get_os_info(G_OS_INFO_KEY_PRETTY_NAME);
    g_autofree char *cpu = cpu_model();
    return json_pack("{so so so so si sI sI sb}", "name", json_lossy_string(system.nodename), "system",
                     json_lossy_string(distribution), "kernel", json_lossy_string(system.release), "cpu",
                     json_lossy_string(cpu), "cpus", (int)g_get_num_processors(), "memory_mib",
                     (json_int_t)host_memory().total_mib, "user_id", (json_int_t)geteuid(), "id_per_sandbox",
                     keeper_ids_state(&config->jail) == KEEPER_IDS_USABLE);
}

json_t *report_new(const Config *config)
{
    return json_pack("{sn ss ss sn so s{so so} sn s[]}", "passed", "version", BERTH_VERSION, "time",
                     time_format(clock_wall_us()).text, "mode", "host", describe_host(config), "settings",
                     "allow_private", json_lossy_string(config->egress.allow_private), "deny",
                     json_lossy_string(config->egress.deny), "counts", "checks");
}

void report_add(json_t *report, const char *name, const char *rule, Outcome outcome, const char *detail)
{
    json_array_append_new(json_object_get(report, "checks"),
                          json_pack("{ss ss ss so}", "name", name, "outcome", outcome_names[outcome], "rule",
                                    rule, "detail", json_lossy_string(detail)));
}

static int count(const json_t *report, Outcome outcome)
{
    const json_t *checks = json_object_get(report, "checks");
    int found = 0;
    for (size_t i = 0; i < json_array_size(checks); i++)
        found += g_str_equal(json_string_value(json_object_get(json_array_get(checks, i), "outcome")),
                             outcome_names[outcome]);
    return found;
}

void report_finish(json_t *report, const VmmHost *vmm)
{
    json_t *counts = json_object();
    for (Outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
        json_object_set_new(counts, outcome_names[outcome], json_integer(count(report, outcome)));
    json_object_set_new(report, "counts", counts);
    json_object_set_new(report, "mode",
                        json_pack("{ss so sb}", "vmm", vmm->name, "vmm_version",
                                  json_lossy_string(vmm->version), "kvm", vmm->accelerated));
    json_object_set_new(report, "passed",
                        json_boolean(count(report, OUTCOME_FAILED) + count(report, OUTCOME_UNPROVEN) == 0));
}
