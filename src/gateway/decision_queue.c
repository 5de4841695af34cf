#include "gateway/decision_queue.h"

#include "base/cleanup.h"
#include "base/throttle.h"

#include <string.h>
#include <sys/eventfd.h>

/* The last quarter of the room is kept for what is not an ALLOW. */
#define ALLOWED_MAX_BYTES (DECISIONS_MAX_BYTES / 4 * 3)

struct DecisionQueue {
    int fd;
    Throttle allowed, others;

    pthread_mutex_t lock;
    GQueue records; /* of GBytes */
    size_t bytes;
    uint64_t acknowledged; /* how many records have left */
    uint64_t last_number;
    uint32_t dropped; /* since the last DROPPED record */
    bool readable;
};

DecisionQueue *decision_queue_new(GError **error)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0) {
        fail_errno(error, "eventfd");
        return NULL;
    }
    DecisionQueue *queue = g_new0(DecisionQueue, 1);
    queue->fd = fd;
    throttle_init(&queue->allowed, DECISIONS_ALLOWED_PER_SECOND);
    throttle_init(&queue->others, DECISIONS_OTHER_PER_SECOND);
    pthread_mutex_init(&queue->lock, NULL);
    return queue;
}

void decision_queue_free(DecisionQueue *queue)
{
    g_queue_clear_full(&queue->records, (GDestroyNotify)g_bytes_unref);
    pthread_mutex_destroy(&queue->lock);
    fd_close(&queue->fd);
    g_free(queue);
}

int decision_queue_fd(const DecisionQueue *queue)
{
    return queue->fd;
}

static void update_fd(DecisionQueue *queue)
{
    bool readable = queue->records.length > 0 || queue->dropped > 0;
    if (readable && !queue->readable)
        eventfd_write(queue->fd, 1);
    else if (!readable && queue->readable)
        eventfd_read(queue->fd, &(eventfd_t){ 0 });
    queue->readable = readable;
}

static char *shorten(const char *text)
{
    return text && strlen(text) > DECISION_TEXT_MAX_BYTES ? g_strndup(text, DECISION_TEXT_MAX_BYTES) : NULL;
}

static void push(DecisionQueue *queue, Decision decision)
{
    g_autofree char *method = shorten(decision.method);
    g_autofree char *path = shorten(decision.path);
    decision.method = method ?: decision.method;
    decision.path = path ?: decision.path;
    Codec out = codec_writer();
    decision_codec(&out, &decision);
    g_assert(!out.failed);
    g_queue_push_tail(&queue->records, g_bytes_new(out.out, out.used));
    queue->bytes += out.used;
    codec_clear(&out);
}

static bool has_room(DecisionQueue *queue, DecisionAction action)
{
    if (action == DECISION_ALLOW)
        return queue->bytes < ALLOWED_MAX_BYTES && throttle_try(&queue->allowed, 1);
    /* Resets come all at once, and a guest cannot cause them. */
    return queue->bytes < DECISIONS_MAX_BYTES &&
           (action == DECISION_RESET || throttle_try(&queue->others, 1));
}

void decision_queue_add(DecisionQueue *queue, Decision *decision)
{
    hold_lock(&queue->lock);
    bool is_new = decision->number == 0;
    if (is_new)
        decision->number = ++queue->last_number;
    if (is_new || decision->wall_us == 0)
        decision->wall_us = clock_wall_us();
    if (has_room(queue, decision->action))
        push(queue, *decision);
    else if (is_new && queue->dropped < UINT32_MAX)
        queue->dropped++;
    update_fd(queue);
}

static GPtrArray *take_copies(DecisionQueue *queue, uint64_t *mark)
{
    hold_lock(&queue->lock);
    if (queue->dropped > 0)
        push(queue, (Decision){ .number = ++queue->last_number,
                                .wall_us = clock_wall_us(),
                                .action = DECISION_DROPPED,
                                .reason = "decisions came faster than they could be kept",
                                .count = queue->dropped });
    queue->dropped = 0;
    GPtrArray *copies = g_ptr_array_new_full(queue->records.length, (GDestroyNotify)g_bytes_unref);
    for (const GList *link = queue->records.head; link; link = link->next)
        g_ptr_array_add(copies, g_bytes_ref(link->data));
    *mark = queue->acknowledged + copies->len;
    return copies;
}

bool decision_queue_read(DecisionQueue *queue, DecisionFunc *func, void *data, uint64_t *mark, GError **error)
{
    g_autoptr(GPtrArray) copies = take_copies(queue, mark);
    for (size_t i = 0; i < copies->len; i++) {
        Codec in = codec_reader(g_bytes_get_data(copies->pdata[i], NULL), g_bytes_get_size(copies->pdata[i]));
        Decision decision = { 0 };
        decision_codec(&in, &decision);
        if (!func(data, &decision, error))
            return false;
    }
    return true;
}

void decision_queue_acknowledge(DecisionQueue *queue, uint64_t mark)
{
    hold_lock(&queue->lock);
    for (; queue->acknowledged < mark && queue->records.length > 0; queue->acknowledged++) {
        g_autoptr(GBytes) record = g_queue_pop_head(&queue->records);
        queue->bytes -= g_bytes_get_size(record);
    }
    update_fd(queue);
}
