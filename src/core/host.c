#include "core/host.h"

#include "base/cleanup.h"
#include "base/crypto.h"
#include "base/fs.h"
#include "base/io.h"
#include "vmm/cpu.h"

#include <fcntl.h>
#include <string.h>
#include <sys/utsname.h>

#define TEXT_MAX_BYTES (64 * KIB)

static char *read_text(const char *path)
{
    GBytes *bytes = fs_read(path, TEXT_MAX_BYTES, NULL);
    size_t size;
    return bytes ? g_bytes_unref_to_data(bytes, &size) : NULL;
}

static char *kvm_verdict_path(const Config *config, const VmmHost *host)
{
    struct utsname system;
    uname(&system);
    g_autofree char *cpu = cpu_model();
    g_autofree char *facts =
        g_strjoin("\n", system.release, system.version, cpu, host->name, host->version, NULL);
    Digest digest = crypto_sha256(facts, strlen(facts));
    return g_strdup_printf("%s/kvm-%.16s", config->cache.dir, digest_format(&digest).text);
}

void host_remember_kvm(const Config *config, const VmmHost *host, bool works)
{
    g_autofree char *path = kvm_verdict_path(config, host);
    const char *verdict = works ? "works\n" : "fails\n";
    g_autoptr(GError) error = NULL;
    if (!fs_write(path, verdict, strlen(verdict), 0600, &error))
        log_warning("KVM will be tried again at the next start: %s", error->message);
}

/* Why KVM is out of the question, or NULL. */
static char *kvm_obstacle(void)
{
    if (!cpu_has_virtualization())
        return g_strdup(
            "the CPU offers neither VT-x nor AMD-V; turn on virtualization in the firmware, or nested "
            "virtualization in the cloud");
    auto_fd int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (fd >= 0)
        return NULL;
    return g_strdup_printf("cannot open /dev/kvm: %s; %s", g_strerror(errno),
                           errno == EACCES ? "join the group `kvm` and log in again"
                                           : "load the module kvm_intel or kvm_amd");
}

VmmHost *host_choose_vmm(const Config *config, const Ctx *ctx, GError **error)
{
    g_autoptr(VmmHost) host = vmm_host_find(config->vmm.qemu, ctx, error);
    if (!host)
        return NULL;
    AccelChoice choice = config->vmm.accel;
    host->mode_note = choice == ACCEL_EMULATED ? g_strdup("[vmm] accel asks for emulation") : kvm_obstacle();
    if (host->mode_note && choice == ACCEL_KVM)
        return fail_null(error, BERTH_ERROR_PRECONDITION, "[vmm] accel asks for KVM, but %s",
                         host->mode_note);
    if (host->mode_note)
        return g_steal_pointer(&host);

    g_autofree char *path = kvm_verdict_path(config, host);
    g_autofree char *verdict = choice == ACCEL_AUTO ? read_text(path) : NULL;
    host->accelerated = g_strcmp0(verdict, "fails\n") != 0;
    host->unproven = choice == ACCEL_AUTO && !verdict;
    if (!host->accelerated)
        host->mode_note =
            g_strdup_printf("a guest did not boot on this host's KVM; delete %s to try again", path);
    else if (choice == ACCEL_KVM)
        host->mode_note = g_strdup("[vmm] accel asks for KVM");
    else
        host->mode_note =
            g_strdup(verdict ? "a guest has run on this host's KVM"
                             : "/dev/kvm opens; the first boot will show whether a guest runs on it");
    return g_steal_pointer(&host);
}

/* The number after `label` in a file of the kernel's, or UINT64_MAX. */
static uint64_t number_after(const char *text, const char *label)
{
    const char *at = text ? strstr(text, label) : NULL;
    if (!at)
        return UINT64_MAX;
    at += strlen(label);
    char *end;
    uint64_t number = g_ascii_strtoull(at, &end, 10);
    return end == at ? UINT64_MAX : number;
}

/* The least value of `file` in our cgroup and those above it. `marker` picks our line of /proc/self/cgroup.
 */
static uint64_t cgroup_limit(const char *memberships, const char *marker, const char *root, const char *file)
{
    const char *at = memberships ? strstr(memberships, marker) : NULL;
    if (!at)
        return UINT64_MAX;
    at += strlen(marker);
    g_autofree char *group = g_strndup(at, strcspn(at, "\n"));
    uint64_t least = UINT64_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        g_autofree char *path = g_build_filename(root, group, file, NULL);
        g_autofree char *text = read_text(path);
        uint64_t limit = number_after(text, "");
        least = MIN(least, limit);
    }
    return least;
}

static uint64_t cgroup_limit_bytes(void)
{
    g_autofree char *memberships = read_text("/proc/self/cgroup");
    uint64_t v2 = cgroup_limit(memberships, "0::", "/sys/fs/cgroup", "memory.max");
    uint64_t v1 = cgroup_limit(memberships, ":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes");
    return MIN(v1, v2);
}

HostMemory host_memory(void)
{
    static _Atomic uint64_t limit_mib;
    if (!limit_mib)
        limit_mib = cgroup_limit_bytes() / MIB;
    g_autofree char *info = read_text("/proc/meminfo");
    uint64_t total_mib = number_after(info, "MemTotal:") / KIB;
    return (HostMemory){ MIN(total_mib, limit_mib), number_after(info, "MemAvailable:") / KIB };
}
