/* Programs find their roots in three ways. Most read the system's bundle, so the roots are added to it, and
 * to the anchors from which each distribution rebuilds it. Those that bring a bundle of their own heed a
 * variable. Chromium heeds a policy, and its headless shell only a database in the user's home. */
#include "trust.h"

#include "paths.h"
#include "pem.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BUNDLE_MAX_BYTES (4 * MIB)
#define SAME_HASH_MAX 10

#define ROOTS "/etc/berth/roots.pem"
#define JAVA_STORE "/etc/berth/cacerts"
#define CERTS_DIR "/etc/ssl/certs"
#define BUNDLE "/etc/ssl/certs/ca-certificates.crt"
#define ANCHORS_DIR "/usr/local/share/ca-certificates"

/* X(name, value). A variable that would beat a program's own settings, such as GIT_SSL_CAINFO, is left out.
 */
#define VARIABLES(X)                                                                                         \
    X("SSL_CERT_FILE", BUNDLE)                                                                               \
    X("REQUESTS_CA_BUNDLE", BUNDLE)                                                                          \
    X("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", BUNDLE)                                                            \
    X("NODE_EXTRA_CA_CERTS", ROOTS)                                                                          \
    X("JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore=" JAVA_STORE)
#define FOR_AGENT(name, value) name "=" value "\0"
#define FOR_SUDO(name, value) "Defaults env_keep += " name "\n"
/* The server gives these to commands whose policy allows the host's mirrors. */
#define MIRRORS_FOR_SUDO                                                                                     \
    "Defaults env_keep += \"PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST UV_DEFAULT_INDEX UV_INDEX "   \
    "NPM_CONFIG_REGISTRY\"\n"
#define FOR_LOGIN(name, value) "export " name "=\"${" name "-" value "}\"\n"

static const char *const BUNDLES[] = {
    BUNDLE,
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
};

/* Debian's and Alpine's directory is always made. These are Fedora's, SUSE's and Arch's. */
static const char *const OTHER_ANCHORS_DIRS[] = {
    "/etc/pki/ca-trust/source/anchors",
    "/etc/pki/trust/anchors",
    "/etc/ca-certificates/trust-source/anchors",
};

static const char *const BROWSER_DIRS[] = { "chromium", "opt/chrome", "opt/chrome_for_testing" };

static atomic_bool installed;

StringList trust_variables(void)
{
    static const char variables[] = VARIABLES(FOR_AGENT);
    return (StringList){ variables, installed ? sizeof variables - 1 : 0 };
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* An image may have anything at these paths, and that is no reason not to start it. */
static bool pass_over_or_fail(const char *path, Error *error)
{
    return (errno != ENOSPC && errno != EIO && errno != ENOMEM) || fail_errno(error, "cannot write %s", path);
}

static bool holds(const char *path, const void *data, size_t size)
{
    struct stat status;
    auto_free char *old = read_text_at(AT_FDCWD, path, size);
    return old && stat(path, &status) == 0 && (size_t)status.st_size == size && memcmp(old, data, size) == 0;
}

/* Follows links. All or nothing, and writes nothing if the file is right already. */
static bool put(const char *path, const void *data, size_t size, mode_t mode, Error *error)
{
    char real[PATH_MAX], draft[PATH_MAX];
    if (holds(path, data, size))
        return true;
    const char *target = realpath(path, real) ? real : path;
    if (!make_parents(target, 0, 0) || !format_path(draft, "%s.berth~", target))
        return pass_over_or_fail(path, error);
    unlink(draft);
    auto_close int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd >= 0 && write_all(fd, data, size) && rename(draft, target) == 0)
        return true;
    bool ok = pass_over_or_fail(path, error);
    unlink(draft);
    return ok;
}

static bool put_text(const char *path, const char *text, mode_t mode, Error *error)
{
    return text ? put(path, text, strlen(text), mode, error)
                : fail(error, ENOMEM, "cannot write %s: the sandbox is out of memory", path);
}

/* BUNDLE is there afterwards in any image, so the variables can be the same in all. */
static bool update_bundles(const GuestTrust *trust, const char *former_roots, Error *error)
{
    for (size_t i = 1; i < COUNT_OF(BUNDLES) && !exists(BUNDLE); i++)
        if (exists(BUNDLES[i]) && make_parents(BUNDLE, 0, 0) && symlink(BUNDLES[i], BUNDLE) < 0)
            break;
    for (size_t i = 0; i < COUNT_OF(BUNDLES); i++) {
        auto_free char *old = read_text_at(AT_FDCWD, BUNDLES[i], BUNDLE_MAX_BYTES);
        if (!old && (i > 0 || errno != ENOENT))
            continue;
        auto_free char *merged = pem_merge(old ? old : trust->public_roots, former_roots, trust->roots);
        if (!put_text(BUNDLES[i], merged, 0644, error))
            return false;
    }
    return true;
}

static bool anchor_path(char *path, const char *directory, unsigned number)
{
    return number == 0 ? format_path(path, "%s/berth.crt", directory)
                       : format_path(path, "%s/berth-%u.crt", directory, number);
}

/* The distributions' tools want one certificate in a file. */
static bool update_anchors(const char *directory, const char *roots, Error *error)
{
    char path[PATH_MAX];
    unsigned number = 0;
    for (Slice root; pem_next(&roots, &root); number++)
        if (anchor_path(path, directory, number) && !put(path, root.data, root.size, 0644, error))
            return false;
    while (anchor_path(path, directory, number) && unlink(path) == 0)
        number++;
    return true;
}

/* For OpenSSL when it is given the directory alone. It tries HASH.0, HASH.1 and so on. */
static void link_by_hash(const char *hash, unsigned number)
{
    char anchor[PATH_MAX], link[PATH_MAX], real[PATH_MAX];
    anchor_path(anchor, ANCHORS_DIR, number);
    for (int i = 0; i < SAME_HASH_MAX && format_path(link, CERTS_DIR "/%s.%d", hash, i); i++)
        if (symlink(anchor, link) == 0 || (realpath(link, real) && strcmp(real, anchor) == 0))
            return;
}

static bool update_all_anchors(const GuestTrust *trust, Error *error)
{
    if (!update_anchors(ANCHORS_DIR, trust->roots, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(OTHER_ANCHORS_DIRS); i++)
        if (exists(OTHER_ANCHORS_DIRS[i]) && !update_anchors(OTHER_ANCHORS_DIRS[i], trust->roots, error))
            return false;
    unsigned number = 0;
    for (const char *hash = NULL; (hash = string_list_next(trust->subject_hashes, hash));)
        link_by_hash(hash, number++);
    return true;
}

static bool update_browsers(const char *roots, Error *error)
{
    char path[PATH_MAX];
    auto_free char *policy = pem_to_browser_policy(roots);
    for (size_t i = 0; i < COUNT_OF(BROWSER_DIRS); i++)
        if (format_path(path, "/etc/%s/policies/managed/berth.json", BROWSER_DIRS[i]) &&
            !put_text(path, policy, 0644, error))
            return false;
    return true;
}

static int open_directory_in_home(int parent_fd, const char *name, const struct stat *home)
{
    if (mkdirat(parent_fd, name, 0700) == 0 &&
        fchownat(parent_fd, name, home->st_uid, home->st_gid, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* A home is its user's: no link in it is followed, and a database that is there, in either place, stays. */
static bool update_home(const char *path, Slice store, Error *error)
{
    struct stat home;
    auto_close int home_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (home_fd < 0 || fstat(home_fd, &home) < 0 ||
        faccessat(home_fd, ".local/share/pki/nssdb", F_OK, 0) == 0)
        return true;
    auto_close int pki_fd = open_directory_in_home(home_fd, ".pki", &home);
    auto_close int dir_fd = pki_fd < 0 ? -1 : open_directory_in_home(pki_fd, "nssdb", &home);
    auto_close int fd =
        dir_fd < 0 ? -1 : openat(dir_fd, "cert9.db", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && fchown(fd, home.st_uid, home.st_gid) == 0 && write_all(fd, store.data, store.size))
        return true;
    bool ok = pass_over_or_fail(path, error);
    if (fd >= 0)
        unlinkat(dir_fd, "cert9.db", 0);
    return ok;
}

static bool update_homes(Slice store, Error *error)
{
    char path[PATH_MAX];
    bool ok = update_home("/root", store, error) && update_home("/etc/skel", store, error);
    DIR *homes = opendir("/home");
    if (!homes)
        return ok;
    for (const struct dirent *entry; ok && (entry = readdir(homes));)
        if (entry->d_name[0] != '.' && format_path(path, "/home/%s", entry->d_name))
            ok = update_home(path, store, error);
    closedir(homes);
    return ok;
}

/* ROOTS is written last, so that what is cut short is done again. Until the roots change, what a user has
 * added to the Java store stays. */
static bool install(const GuestTrust *trust, Error *error)
{
    auto_free char *former = read_text_at(AT_FDCWD, ROOTS, BUNDLE_MAX_BYTES);
    bool java_is_current = former && strcmp(former, trust->roots) == 0 && exists(JAVA_STORE);
    return update_bundles(trust, former ? former : "", error) && update_all_anchors(trust, error) &&
           update_browsers(trust->roots, error) && update_homes(trust->nss_store, error) &&
           put_text("/etc/sudoers.d/berth", VARIABLES(FOR_SUDO) MIRRORS_FOR_SUDO, 0440, error) &&
           put_text("/etc/profile.d/berth.sh", VARIABLES(FOR_LOGIN), 0644, error) &&
           (java_is_current ||
            put(JAVA_STORE, trust->java_store.data, trust->java_store.size, 0644, error)) &&
           put_text(ROOTS, trust->roots, 0644, error);
}

bool call_trust(Connection *connection, const Frame *frame, Error *error)
{
    GuestTrust trust;
    if (!request_decode(frame, guest_trust_codec, &trust, error))
        return false;
    bool ok = install(&trust, error);
    installed = exists(ROOTS) && exists(BUNDLE);
    return ok && connection_send_ok(connection, error);
}
