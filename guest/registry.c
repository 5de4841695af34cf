#include "registry.h"

#include <string.h>

#define JOURNAL_BYTES MIB
#define REMEMBER_MS (10 * 60 * 1000L)
#define REMEMBER_COUNT 1000
#define BUCKET_COUNT 256

static Budget limits;
static TAILQ_HEAD(, Process) live = TAILQ_HEAD_INITIALIZER(live);
static TAILQ_HEAD(, Process) ended = TAILQ_HEAD_INITIALIZER(ended);
static LIST_HEAD(, Process) buckets[BUCKET_COUNT];
static unsigned live_count, ended_count;
static uint64_t output_bytes, ended_record_bytes;

void registry_init(const Budget *budget)
{
    limits = *budget;
}

static size_t bucket_of(const GuestId *id)
{
    size_t sum = 0;
    for (size_t i = 0; i < sizeof id->bytes; i++)
        sum += id->bytes[i];
    return sum % BUCKET_COUNT;
}

static void trim(Process *process, uint64_t keep_bytes)
{
    output_bytes -= journal_bytes(&process->journal);
    journal_trim(&process->journal, keep_bytes);
    output_bytes += journal_bytes(&process->journal);
}

static void destroy(Process *process)
{
    LIST_REMOVE(process, by_id);
    trim(process, 0);
    free(process);
}

/* While descendants live, the record is what lets the host kill them. */
static bool is_in_use(const Process *process)
{
    return !LIST_EMPTY(&process->waiters) || process->cgroup || process->streams.output[0] >= 0 ||
           process->streams.output[1] >= 0;
}

/* Runs as a side effect of other work, so that an idle guest has no timer. */
static void forget_old(void)
{
    int64_t now_ms = monotonic_ms();
    for (Process *process = TAILQ_FIRST(&ended), *next; process; process = next) {
        if (ended_count <= REMEMBER_COUNT && ended_record_bytes <= limits.remembered_bytes &&
            now_ms - process->ended_ms < REMEMBER_MS)
            return;
        next = TAILQ_NEXT(process, by_age);
        if (is_in_use(process))
            continue;
        TAILQ_REMOVE(&ended, process, by_age);
        ended_count--;
        ended_record_bytes -= process->record_bytes;
        destroy(process);
    }
}

Process *registry_add(const GuestSpawn *spawn, const char *user, const char *cwd, Error *error)
{
    if (live_count >= limits.commands) {
        error_set(error, EAGAIN, "the sandbox is running %u commands; wait for one or kill one", live_count);
        return NULL;
    }
    size_t size = sizeof(Process) + strlen(user) + strlen(cwd) + strlen(spawn->tag) + 3 + spawn->argv.size +
                  spawn->env.size;
    Process *process = malloc(size);
    if (!process) {
        error_set_errno(error, "cannot record the command");
        return NULL;
    }
    *process = (Process){ .record_bytes = size,
                          .keeps_output = !(spawn->flags & GUEST_SPAWN_ONCE),
                          .awaits_output = spawn->flags & GUEST_SPAWN_AWAIT_OUTPUT };
    char *cwd_copy = stpcpy(process->strings, user) + 1;
    char *tag = stpcpy(cwd_copy, cwd) + 1;
    char *argv = stpcpy(tag, spawn->tag) + 1;
    char *env = mempcpy(argv, spawn->argv.data, spawn->argv.size);
    memcpy(env, spawn->env.data, spawn->env.size);
    process->info = (GuestProcess){ spawn->id,
                                    0,
                                    process->strings,
                                    cwd_copy,
                                    tag,
                                    { argv, spawn->argv.size },
                                    .env = { env, spawn->env.size },
                                    .has_terminal = spawn->flags & GUEST_SPAWN_PTY };

    LIST_INSERT_HEAD(&buckets[bucket_of(&spawn->id)], process, by_id);
    TAILQ_INSERT_TAIL(&live, process, by_age);
    live_count++;
    return process;
}

void registry_remove(Process *process)
{
    TAILQ_REMOVE(&live, process, by_age);
    live_count--;
    destroy(process);
}

void registry_retire(Process *process)
{
    process->state = PROCESS_ENDED;
    process->ended_ms = monotonic_ms();
    TAILQ_REMOVE(&live, process, by_age);
    live_count--;
    TAILQ_INSERT_TAIL(&ended, process, by_age);
    ended_count++;
    ended_record_bytes += process->record_bytes;
}

Process *registry_find(const GuestId *id)
{
    forget_old();
    Process *process = LIST_FIRST(&buckets[bucket_of(id)]);
    while (process && memcmp(&process->info.id, id, sizeof *id) != 0)
        process = LIST_NEXT(process, by_id);
    return process;
}

static Process *last_match(Process *first, const GuestFind *find)
{
    Process *found = NULL;
    for (Process *each = first; each; each = TAILQ_NEXT(each, by_age))
        if (each->state != PROCESS_LAUNCHING &&
            (find->pid ? each->info.pid == find->pid : strcmp(each->info.tag, find->tag) == 0))
            found = each;
    return found;
}

Process *registry_search(const GuestFind *find)
{
    forget_old();
    return last_match(TAILQ_FIRST(&live), find) ?: last_match(TAILQ_FIRST(&ended), find);
}

Process *registry_first_live(void)
{
    return TAILQ_FIRST(&live);
}

bool registry_output_is_tight(void)
{
    return output_bytes > limits.output_bytes;
}

/* Ended commands give up their output first, oldest first; then the live ones go down to equal shares. */
static void make_room(void)
{
    uint64_t goal = limits.output_bytes / 4 * 3;
    for (Process *old = TAILQ_FIRST(&ended); old && output_bytes > goal; old = TAILQ_NEXT(old, by_age))
        trim(old, 0);
    for (Process *each = TAILQ_FIRST(&live); each && output_bytes > goal; each = TAILQ_NEXT(each, by_age))
        trim(each, goal / live_count);
}

void registry_trim_output(Process *process)
{
    trim(process, process->keeps_output ? JOURNAL_BYTES : 0);
    if (registry_output_is_tight())
        make_room();
}

bool registry_keep_output(Process *process, uint8_t stream, const void *data, uint32_t size)
{
    if (!journal_append(&process->journal, stream, data, size))
        return false;
    output_bytes += size + JOURNAL_CHUNK_OVERHEAD;
    process->info.last_seq = process->journal.last_seq;
    registry_trim_output(process);
    return true;
}
