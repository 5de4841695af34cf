#include "account.h"

#include "environment.h"
#include "paths.h"
#include "trust.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DATABASE_MAX_BYTES (4 * MIB)
#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

typedef struct {
    const char *path;
    char *text; /* NULL if the file is missing */
    struct stat status;
} Database;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Database passwd = { "/etc/passwd" }, group = { "/etc/group" };
static struct {
    char *storage;
    const char *user, *cwd;
    StringList env;
} defaults = { NULL, "", "" };

bool account_set_defaults(const GuestStart *start, Error *error)
{
    char *storage = malloc(strlen(start->user) + strlen(start->cwd) + 2 + start->env.size);
    if (!storage)
        return fail_errno(error, "cannot keep the sandbox's defaults");
    char *cwd = stpcpy(storage, start->user) + 1;
    char *env = stpcpy(cwd, start->cwd) + 1;
    memcpy(env, start->env.data, start->env.size);

    hold(&lock);
    free(defaults.storage);
    defaults.user = defaults.storage = storage;
    defaults.cwd = cwd;
    defaults.env = (StringList){ env, start->env.size };
    return true;
}

/* An unreadable file counts as empty, so that root can still come and repair it. */
static const char *current_text(Database *database)
{
    struct stat now;
    if (stat(database->path, &now) < 0)
        return "";
    const struct stat *then = &database->status;
    if (!database->text || now.st_ino != then->st_ino || now.st_size != then->st_size ||
        now.st_ctim.tv_sec != then->st_ctim.tv_sec || now.st_ctim.tv_nsec != then->st_ctim.tv_nsec) {
        free(database->text);
        database->text = read_text_at(AT_FDCWD, database->path, DATABASE_MAX_BYTES);
        database->status = now;
    }
    return database->text ? database->text : "";
}

bool account_find(const char *spec, User *user, Error *error)
{
    hold(&lock);
    if (user_find(current_text(&passwd), current_text(&group), *spec ? spec : defaults.user, user, error))
        return true;
    error->fault = GUEST_FAULT_USER;
    return false;
}

AccountName account_user_name(uid_t uid)
{
    hold(&lock);
    return name_of_id(current_text(&passwd), uid);
}

AccountName account_group_name(gid_t gid)
{
    hold(&lock);
    return name_of_id(current_text(&group), gid);
}

bool account_resolve(const User *user, const char *path, char *resolved, Error *error)
{
    pthread_mutex_lock(&lock);
    bool is_home = !*path && !*defaults.cwd;
    bool ok = path_resolve(resolved, user->home, *path ? path : defaults.cwd);
    pthread_mutex_unlock(&lock);
    if (!ok)
        return fail(error, ENAMETOOLONG, "a path may have at most %d bytes", PATH_MAX - 1);
    if (is_home && access(resolved, F_OK) < 0)
        stpcpy(resolved, "/");
    return true;
}

char **account_environment(const User *user, bool terminal, StringList overrides, Error *error)
{
    char own[sizeof DEFAULT_PATH + sizeof user->home + 2 * sizeof user->name + 64];
    char *end = stpcpy(own, DEFAULT_PATH) + 1;
    end = stpcpy(stpcpy(end, "HOME="), user->home) + 1;
    end = stpcpy(stpcpy(end, "USER="), user->name) + 1;
    end = stpcpy(stpcpy(end, "LOGNAME="), user->name) + 1;
    if (terminal)
        end = stpcpy(end, "TERM=xterm-256color") + 1;

    hold(&lock);
    StringList layers[] = { { own, (uint32_t)(end - own) }, trust_variables(), defaults.env, overrides };
    char **environment = environment_merge(layers, COUNT_OF(layers));
    if (!environment)
        error_set_errno(error, "cannot build the command's environment");
    return environment;
}
