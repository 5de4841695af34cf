#include "identity.h"

#include "mounts.h"
#include "paths.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define HOSTS_MAX_BYTES (2 * MIB)
#define OWN_ADDRESS "127.0.1.1\t"
#define FIRST_HOSTNAME "berth"

typedef struct {
    const char *path;
    const char *first_text;
    mode_t mode;
    int fd;
} Cover;

static Cover hosts = {
    "/etc/hosts",
    "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" OWN_ADDRESS FIRST_HOSTNAME "\n", 0644
};
static Cover hostname = { "/etc/hostname", FIRST_HOSTNAME "\n", 0644 };
static Cover resolver = { "/etc/resolv.conf", "nameserver " GUEST_GATEWAY_ADDRESS "\n", 0644 };
static Cover machine_id = { "/etc/machine-id", "\n", 0444 };
static Cover boot_id = { "/proc/sys/kernel/random/boot_id", "\n", 0444 };

/* The sandbox's variables, each ended by a NUL, for services that were started before it was. Only root can
 * follow the link. */
#define ENVIRONMENT_LINK AGENT_DIR "/environment"
static int environment_fd = -1;
static size_t environment_bytes;

/* The agent's line in /etc/hosts. */
static char own_line[sizeof OWN_ADDRESS + HOST_NAME_MAX + 1] = OWN_ADDRESS FIRST_HOSTNAME "\n";

/* In an image, these files may be missing, or be links to what its own init would have made. */
static bool make_mount_point(const char *path)
{
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISREG(status.st_mode))
        return true;
    remove(path);
    return mknod(path, S_IFREG | 0644, 0) == 0;
}

static bool install(Cover *cover, Error *error)
{
    char source[PATH_MAX];
    format_path(source, AGENT_DIR "/%s", basename(cover->path));
    cover->fd = open(source, O_RDWR | O_CREAT | O_CLOEXEC, cover->mode);
    if (cover->fd < 0 || !write_all(cover->fd, cover->first_text, strlen(cover->first_text)) ||
        !make_mount_point(cover->path) || mount(source, cover->path, NULL, MS_BIND, NULL) < 0)
        return fail_errno(error, "cannot set up %s", cover->path);
    return true;
}

static bool install_environment(Error *error)
{
    environment_fd = memfd_create("environment", MFD_CLOEXEC);
    char target[PATH_MAX];
    format_path(target, "/proc/1/fd/%d", environment_fd);
    return (environment_fd >= 0 && symlink(target, ENVIRONMENT_LINK) == 0) ||
           fail_errno(error, "cannot set up " ENVIRONMENT_LINK);
}

bool identity_init(Error *error)
{
    if (sethostname(FIRST_HOSTNAME, strlen(FIRST_HOSTNAME)) < 0)
        return fail_errno(error, "cannot set the host name");
    return install(&hosts, error) && install(&hostname, error) && install(&resolver, error) &&
           install(&machine_id, error) && install(&boot_id, error) && install_environment(error);
}

/* Writes before it truncates, so that a reader never finds the file empty and the tmpfs needs no new page. */
static bool rewrite(const Cover *cover, const char *text, Error *error)
{
    size_t size = strlen(text);
    if (pwrite(cover->fd, text, size, 0) < 0 || ftruncate(cover->fd, (off_t)size) < 0)
        return fail_errno(error, "cannot write %s", cover->path);
    return true;
}

static bool rewrite_hosts(const char *name, Error *error)
{
    auto_free char *old = read_text(hosts.fd, HOSTS_MAX_BYTES);
    auto_free char *text = old ? malloc(strlen(old) + sizeof own_line) : NULL;
    if (!text)
        return fail_errno(error, "cannot read %s", hosts.path);

    const char *found = strstr(old, own_line);
    while (found && found != old && found[-1] != '\n')
        found = strstr(found + 1, own_line);
    const char *rest = found ? found + strlen(own_line) : old;
    stpcpy(stpcpy(stpcpy(own_line, OWN_ADDRESS), name), "\n");
    stpcpy(stpcpy(mempcpy(text, old, found ? (size_t)(found - old) : 0), own_line), rest);
    return rewrite(&hosts, text, error);
}

static bool rewrite_id(const Cover *cover, const uint8_t id[16], bool dashes, Error *error)
{
    static const char digits[] = "0123456789abcdef";
    char text[40], *end = text;
    for (int i = 0; i < 16; i++) {
        if (dashes && i >= 4 && i <= 10 && i % 2 == 0)
            *end++ = '-';
        *end++ = digits[id[i] >> 4];
        *end++ = digits[id[i] & 15];
    }
    stpcpy(end, "\n");
    return rewrite(cover, text, error);
}

static bool rewrite_environment(StringList variables, Error *error)
{
    if (variables.size == 0 && environment_bytes == 0)
        return true;
    environment_bytes = variables.size;
    return (pwrite(environment_fd, variables.data, variables.size, 0) == variables.size &&
            ftruncate(environment_fd, variables.size) == 0) ||
           fail_errno(error, "cannot write " ENVIRONMENT_LINK);
}

bool identity_set(const GuestStart *start, Error *error)
{
    const char *name = start->hostname;
    size_t length = strlen(name);
    if (length == 0 || length > HOST_NAME_MAX || strpbrk(name, " \t\r\n#"))
        return fail(error, EINVAL, "\"%s\" cannot be a host name", name);
    if (sethostname(name, length) < 0)
        return fail_errno(error, "cannot set the host name");
    char line[HOST_NAME_MAX + 2];
    stpcpy(stpcpy(line, name), "\n");
    return rewrite(&hostname, line, error) && rewrite_hosts(name, error) &&
           rewrite_environment(start->env, error) &&
           rewrite_id(&machine_id, start->machine_id, false, error) &&
           rewrite_id(&boot_id, start->boot_id, true, error);
}
