#include "vmm/vmm.h"

#include "base/fs.h"
#include "base/io.h"
#include "vmm/cpu.h"
#include "vmm/driver.h"
#include "vmm/jail.h"
#include "vmm/memory.h"

#include <signal.h>
#include <string.h>

static const VmmDriver *driver_named(const char *name, GError **error)
{
    static const VmmDriver *const drivers[] = { &qemu_driver };
    for (size_t i = 0; i < G_N_ELEMENTS(drivers); i++)
        if (g_str_equal(drivers[i]->name, name))
            return drivers[i];
    return fail_null(error, BERTH_ERROR_UNSUPPORTED, "this build has no driver for the VMM \"%s\"", name);
}

VmmHost *vmm_host_find(const char *qemu_path, const Ctx *ctx, GError **error)
{
    g_autoptr(VmmHost) host = g_new0(VmmHost, 1);
    host->name = g_strdup(qemu_driver.name);
    return qemu_driver.find(host, qemu_path, ctx, error) ? g_steal_pointer(&host) : NULL;
}

VmmHost *vmm_host_copy(const VmmHost *host)
{
    VmmHost *copy = g_memdup2(host, sizeof *host);
    copy->name = g_strdup(host->name);
    copy->program = g_strdup(host->program);
    copy->version = g_strdup(host->version);
    copy->mode_note = g_strdup(host->mode_note);
    return copy;
}

void vmm_host_free(VmmHost *host)
{
    g_free(host->name);
    g_free(host->program);
    g_free(host->version);
    g_free(host->mode_note);
    g_free(host);
}

char *vmm_host_fingerprint(const VmmHost *host)
{
    /* An emulated guest reads the host's time-stamp counter, and learns its rate once, at boot. */
    g_autofree char *cpu = host->accelerated ? cpu_model() : g_strdup_printf("%u MHz", cpu_tsc_nominal_mhz());
    /* A patch release, such as a distribution's security update, loads what its series saved. */
    const char *dot = strchr(host->version, '.');
    int series_length = dot ? (int)(dot + 1 + strcspn(dot + 1, ".") - host->version) : INT_MAX;
    return g_strdup_printf("%s %.*s, %s, %s", host->name, series_length, host->version,
                           host->accelerated ? "KVM" : "emulated", cpu);
}

void vmm_shape_codec(Codec *codec, void *message)
{
    VmmShape *shape = message;
    codec_string(codec, &shape->name);
    codec_string(codec, &shape->program);
    codec_bool(codec, &shape->accelerated);
    codec_u32(codec, &shape->vcpus);
    codec_u32(codec, &shape->memory_mib);
}

char *vmm_kernel_arguments(const VmmShape *shape)
{
    /* A panic or a reboot resets the CPU, which ends the VMM. Huge pages would turn a small write into 2 MiB
     * of private host memory. The rest skips probes for hardware that is not there. */
    GString *arguments =
        g_string_new("console=ttyS0 quiet panic=-1 reboot=t transparent_hugepage=madvise pci=off "
                     "i8042.noaux i8042.nokbd no_timer_check cryptomgr.notests nowatchdog");
    /* Calibrating the counter can hang under emulation. Translated code is cached by virtual address, so
     * random addresses would have every new process translated afresh. Page-table isolation and its kin
     * guard against a real CPU's speculation, and flush the emulator's TLB at each system call. */
    if (!shape->accelerated)
        g_string_append_printf(arguments, " tsc_early_khz=%u tsc=reliable norandmaps mitigations=off",
                               cpu_tsc_khz());
    return g_string_free(arguments, FALSE);
}

bool vmm_confine(const VmmShape *shape, GError **error)
{
    const VmmDriver *driver = driver_named(shape->name, error);
    return driver && jail_enter_root(shape->program, driver->data_dirs, shape->accelerated, error);
}

Vmm *vmm_start(const VmmSpec *spec, const Ctx *ctx, GError **error)
{
    const VmmDriver *driver = driver_named(spec->shape.name, error);
    if (!driver)
        return NULL;
    g_autoptr(Vmm) vmm = g_malloc0(driver->instance_bytes);
    *vmm = (Vmm){ .driver = driver, .process = CHILD_INIT, .memory_bytes = spec->shape.memory_mib * MIB };
    return driver->start(vmm, spec, ctx, error) ? g_steal_pointer(&vmm) : NULL;
}

void vmm_free(Vmm *vmm)
{
    child_clear(&vmm->process);
    vmm->driver->clear(vmm);
    g_free(vmm);
}

bool vmm_load_state(Vmm *vmm, const Ctx *ctx, GBytes *state, GError **error)
{
    return vmm->driver->load_state(vmm, ctx, state, error);
}

GBytes *vmm_save_state(Vmm *vmm, const Ctx *ctx, GError **error)
{
    return vmm->driver->save_state(vmm, ctx, error);
}

bool vmm_set_running(Vmm *vmm, const Ctx *ctx, bool running, GError **error)
{
    return vmm->driver->set_running(vmm, ctx, running, error);
}

static bool find_memory(Vmm *vmm, const Ctx *ctx, GuestMemory *memory, GError **error)
{
    *memory = (GuestMemory){ vmm->process.pid, vmm->memory_address, vmm->memory_bytes };
    if (!memory->address && !vmm->driver->memory_address(vmm, ctx, &memory->address, error))
        return false;
    vmm->memory_address = memory->address;
    return true;
}

bool vmm_read_dirty_pages(Vmm *vmm, const Ctx *ctx, VmmPagesFunc *func, void *data, GError **error)
{
    GuestMemory memory;
    return find_memory(vmm, ctx, &memory, error) && guest_memory_read_dirty(&memory, func, data, error);
}

bool vmm_count_dirty_pages(Vmm *vmm, const Ctx *ctx, uint64_t *count, GError **error)
{
    GuestMemory memory;
    return find_memory(vmm, ctx, &memory, error) && guest_memory_count_dirty(&memory, count, error);
}

bool vmm_write_pages(Vmm *vmm, const Ctx *ctx, uint64_t offset, const void *pages, size_t size,
                     GError **error)
{
    GuestMemory memory;
    return find_memory(vmm, ctx, &memory, error) && guest_memory_write(&memory, offset, pages, size, error);
}

int vmm_open_usage(const Vmm *vmm, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/statm", vmm->process.pid);
    return fs_open_read(path, error);
}

int vmm_exit_fd(const Vmm *vmm)
{
    return vmm->process.pidfd;
}

void vmm_kill(const Vmm *vmm)
{
    child_signal(&vmm->process, SIGKILL);
}

int vmm_reap(Vmm *vmm)
{
    int status = 0;
    child_wait(&vmm->process, ctx_background(), &status, NULL);
    return status;
}
