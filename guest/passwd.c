#include "passwd.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    const char *data;
    size_t size;
} Span;

/* The fields of a line of either file. */
enum {
    NAME = 0,
    ID = 2,
    PASSWD_GID = 3,
    GROUP_MEMBERS = 3,
    PASSWD_HOME = 5,
    FIELD_COUNT = 6,
};

static Span span_of(const char *text)
{
    return (Span){ text, strlen(text) };
}

static bool span_equal(Span a, Span b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static bool span_copy(Span span, char *text, size_t capacity)
{
    if (span.size >= capacity)
        return false;
    *(char *)mempcpy(text, span.data, span.size) = '\0';
    return true;
}

/* Takes what precedes the separator, or all, off the front of *rest. */
static Span split(Span *rest, char separator)
{
    const char *found = memchr(rest->data, separator, rest->size);
    Span head = { rest->data, found ? (size_t)(found - rest->data) : rest->size };
    size_t taken = head.size + (found != NULL);
    *rest = (Span){ rest->data + taken, rest->size - taken };
    return head;
}

/* Refuses (uid_t)-1, which tells setresuid() to change nothing. */
static bool parse_id(Span span, uint32_t *id)
{
    uint64_t value = 0;
    for (size_t i = 0; i < span.size; i++) {
        value = 10 * value + (uint64_t)(span.data[i] - '0');
        if (span.data[i] < '0' || span.data[i] > '9' || value >= UINT32_MAX)
            return false;
    }
    *id = (uint32_t)value;
    return span.size > 0;
}

/* Steps to the next line that has a name and an id. */
static bool next_record(Span *text, Span fields[FIELD_COUNT], uint32_t *id)
{
    while (text->size > 0) {
        Span line = split(text, '\n');
        for (int i = 0; i < FIELD_COUNT; i++)
            fields[i] = split(&line, ':');
        if (fields[NAME].size > 0 && fields[NAME].data[0] != '#' && parse_id(fields[ID], id))
            return true;
    }
    return false;
}

static bool find_account(Span passwd, Span name, User *user)
{
    uint32_t wanted = 0;
    bool numeric = parse_id(name, &wanted);
    for (Span fields[FIELD_COUNT]; next_record(&passwd, fields, &user->uid);)
        if ((numeric ? user->uid == wanted : span_equal(fields[NAME], name)) &&
            parse_id(fields[PASSWD_GID], &user->gid) &&
            span_copy(fields[NAME], user->name, sizeof user->name) &&
            span_copy(fields[PASSWD_HOME].size > 0 ? fields[PASSWD_HOME] : span_of("/"), user->home,
                      sizeof user->home))
            return true;

    if (!numeric && !span_equal(name, span_of("root")))
        return false;
    user->uid = wanted;
    user->gid = 0;
    stpcpy(user->home, "/");
    return span_copy(wanted == 0 ? span_of("root") : name, user->name, sizeof user->name);
}

static bool find_group(Span group, Span name, gid_t *gid)
{
    if (parse_id(name, gid))
        return true;
    for (Span fields[FIELD_COUNT]; next_record(&group, fields, gid);)
        if (span_equal(fields[NAME], name))
            return true;
    return false;
}

static bool has_member(Span members, Span name)
{
    while (members.size > 0)
        if (span_equal(split(&members, ','), name))
            return true;
    return false;
}

static bool add_memberships(Span group, User *user)
{
    Span name = span_of(user->name);
    gid_t gid = 0;
    for (Span fields[FIELD_COUNT]; next_record(&group, fields, &gid);) {
        if (gid == user->gid || !has_member(fields[GROUP_MEMBERS], name))
            continue;
        if (user->group_count == USER_MAX_GROUPS)
            return false;
        user->groups[user->group_count++] = gid;
    }
    return true;
}

bool user_find(const char *passwd, const char *group, const char *spec, User *user, Error *error)
{
    Span group_name = span_of(spec);
    Span name = split(&group_name, ':');
    if (!find_account(span_of(passwd), name.size > 0 ? name : span_of("0"), user))
        return fail(error, EINVAL, "there is no user \"%.*s\" in /etc/passwd", (int)name.size, name.data);
    if (group_name.size > 0 && !find_group(span_of(group), group_name, &user->gid))
        return fail(error, EINVAL, "there is no group \"%s\" in /etc/group", group_name.data);
    user->groups[0] = user->gid;
    user->group_count = 1;
    if (group_name.size == 0 && !add_memberships(span_of(group), user))
        return fail(error, EINVAL, "user \"%s\" is in more than %d groups", user->name, USER_MAX_GROUPS);
    return true;
}

AccountName name_of_id(const char *database, uint32_t id)
{
    AccountName name;
    Span rest = span_of(database);
    uint32_t found;
    for (Span fields[FIELD_COUNT]; next_record(&rest, fields, &found);)
        if (found == id && span_copy(fields[NAME], name.text, sizeof name.text))
            return name;
    snprintf(name.text, sizeof name.text, "%u", id);
    return name;
}
