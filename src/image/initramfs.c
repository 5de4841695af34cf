/* The initial RAM disk is an uncompressed cpio archive in the "newc" format. */
#include "base/embed.h"
#include "base/fs.h"
#include "base/io.h"
#include "image/system.h"

#include <string.h>
#include <sys/stat.h>

#define MODULE_MAX_BYTES (16 * MIB)

extern const Embedded guest_agent_program;

static void append_padded(GString *archive, const void *data, size_t size)
{
    g_string_append_len(archive, data, (gssize)size);
    while (archive->len % 4 != 0)
        g_string_append_c(archive, '\0');
}

static void append_entry(GString *archive, const char *name, mode_t mode, const void *data, size_t size)
{
    size_t inode = archive->len, name_size = strlen(name) + 1;
    /* Inode, mode, owner, group, links, time, size, four device numbers, the name's size, checksum. */
    const size_t fields[] = { inode, mode, 0, 0, 1, 0, size, 0, 0, 0, 0, name_size, 0 };
    g_string_append(archive, "070701");
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
        g_string_append_printf(archive, "%08zX", fields[i]);
    append_padded(archive, name, name_size);
    append_padded(archive, data, size);
}

GBytes *system_images_initramfs(const SystemImages *images, GError **error)
{
    g_autoptr(GPtrArray) names = fs_list(images->boot_modules_dir, error);
    if (!names)
        return NULL;

    g_autoptr(GString) archive = g_string_new(NULL);
    append_entry(archive, "init", S_IFREG | 0755, guest_agent_program.data, guest_agent_program.size);
    append_entry(archive, "modules", S_IFDIR | 0755, "", 0);
    for (unsigned i = 0; i < names->len; i++) {
        g_autofree char *path = g_build_filename(images->boot_modules_dir, names->pdata[i], NULL);
        g_autofree char *name = g_build_filename("modules", names->pdata[i], NULL);
        g_autoptr(GBytes) module = fs_read(path, MODULE_MAX_BYTES, error);
        if (!module)
            return NULL;
        append_entry(archive, name, S_IFREG | 0644, g_bytes_get_data(module, NULL), g_bytes_get_size(module));
    }
    append_entry(archive, "TRAILER!!!", 0, "", 0);
    return g_string_free_to_bytes(g_steal_pointer(&archive));
}
