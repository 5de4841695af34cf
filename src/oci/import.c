#include "oci/import.h"

#include "oci/bounds.h"
#include "oci/registry.h"
#include "oci/saved.h"
#include "oci/worker.h"

#include <inttypes.h>

#define INDEX_DEPTH_MAX 4
#define REPORT_INTERVAL_US (2 * US_PER_SECOND)

struct OciImage {
    Source *source; /* NULL for the empty image */
    OciConfig config;
    GArray *layers; /* of Layer */
};

/* One layer on its way to the confined process. */
typedef struct {
    Worker *worker;
    const Progress *progress;
    unsigned number, count;
    uint64_t sent, size;
    int64_t report_at_us;
} Feed;

static OciImage *image_new(Source *source)
{
    OciImage *image = g_new0(OciImage, 1);
    image->source = source;
    image->layers = g_array_new(FALSE, FALSE, sizeof(Layer));
    return image;
}

void oci_image_free(OciImage *image)
{
    if (image->source)
        image->source->free(image->source);
    oci_config_clear(&image->config);
    g_array_unref(image->layers);
    g_free(image);
}

const OciConfig *oci_image_config(const OciImage *image)
{
    return &image->config;
}

bool oci_reference_check(const char *reference, GError **error)
{
    return reference_parse(reference, &(Reference){ 0 }, error);
}

static bool take_config(OciImage *image, GBytes *bytes, GError **error)
{
    g_autoptr(json_t) document = bytes ? document_parse(bytes, error) : NULL;
    if (!document)
        return fail_prefix(error, "the configuration");
    image->config.digest = g_strdup(oci_digest_of(bytes).text);
    return oci_config_parse(document, &image->config, image->layers, error);
}

static bool load_config(OciImage *image, const Ctx *ctx, const Layer *config, GError **error)
{
    g_autoptr(GBytes) bytes = source_read_config(image->source, ctx, config, error);
    return take_config(image, bytes, error);
}

/* `first` may be an index, even of indexes. */
static bool load_manifest(OciImage *image, const Ctx *ctx, json_t *first, GError **error)
{
    g_autoptr(json_t) document = json_incref(first);
    for (int depth = 0; document_is_index(document); depth++) {
        Descriptor chosen;
        if (depth == INDEX_DEPTH_MAX)
            return fail(error, BERTH_ERROR_INVALID, "its indexes are nested more than %d deep", depth);
        if (!index_choose(document, NULL, false, &chosen, error))
            return false;
        json_decref(document);
        document = source_read_manifest(image->source, ctx, &chosen, error);
    }
    Layer config = { 0 };
    return document && oci_manifest_parse(document, &config.blob, image->layers, error) &&
           load_config(image, ctx, &config, error);
}

OciImage *oci_image_pull(const char *reference, const OciAccess *access, const Ctx *ctx, GError **error)
{
    Reference parsed;
    if (!reference_parse(reference, &parsed, error))
        return NULL;
    g_autoptr(OciImage) image = image_new(registry_open(&parsed, access, error));
    g_autoptr(json_t) manifest = image->source ? registry_find(image->source, ctx, &parsed, error) : NULL;
    if (manifest && load_manifest(image, ctx, manifest, error))
        return g_steal_pointer(&image);
    fail_prefix(error, "cannot pull %s", reference);
    return NULL;
}

OciImage *oci_image_open_archive(const OciArchive *archive, const Ctx *ctx, GError **error)
{
    g_autoptr(OciImage) image = image_new(saved_open(archive, ctx, error));
    g_autoptr(json_t) manifest = NULL;
    Layer config;
    if (image->source &&
        saved_find(image->source, ctx, archive->name, &manifest, &config, image->layers, error) &&
        (manifest ? load_manifest(image, ctx, manifest, error) : load_config(image, ctx, &config, error)))
        return g_steal_pointer(&image);
    fail_prefix(error, "cannot import the archive");
    return NULL;
}

OciImage *oci_image_empty(void)
{
    OciImage *image = image_new(NULL);
    g_autoptr(GBytes) nothing = g_bytes_new_static("{}", 2);
    take_config(image, nothing, NULL);
    return image;
}

static void report(Feed *feed)
{
    char message[100];
    g_snprintf(message, sizeof message, "importing layer %u of %u: %.1f of %.1f MiB", feed->number,
               feed->count, (double)feed->sent / MIB, (double)feed->size / MIB);
    progress_report(feed->progress, message);
    feed->report_at_us = clock_monotonic_us() + REPORT_INTERVAL_US;
}

static bool feed_worker(void *data, const Ctx *ctx, const void *bytes, size_t size, GError **error)
{
    Feed *feed = data;
    feed->sent += size;
    if (feed->sent == feed->size || clock_monotonic_us() >= feed->report_at_us)
        report(feed);
    return worker_send_data(feed->worker, ctx, bytes, size, error);
}

static bool write_layer(Source *source, const Ctx *ctx, const Layer *layer, Feed *feed, GError **error)
{
    const char *diff_id = layer->diff_id.text;
    return worker_send(feed->worker, ctx, UNPACK_LAYER, unpack_layer_codec, &diff_id, error) &&
           source_read_layer(source, ctx, layer, (ByteSink){ feed_worker, feed }, error) &&
           worker_call(feed->worker, ctx, UNPACK_END, NULL, NULL, error);
}

/* Before any is fetched. It also bounds layers that expand to nothing, however long they are. */
static bool check_stored_size(const GArray *layers, uint64_t max_bytes, GError **error)
{
    double total = 0;
    for (guint i = 0; i < layers->len; i++)
        total += (double)g_array_index(layers, Layer, i).blob.size;
    return total <= OCI_EXPANSION_FACTOR * (double)max_bytes ||
           fail(error, BERTH_ERROR_TOO_LARGE,
                "the layers take %.0f MiB, which is more than %d times the disk of %" PRIu64 " MiB",
                total / MIB, OCI_EXPANSION_FACTOR, max_bytes / MIB);
}

bool oci_image_write(OciImage *image, const Ctx *ctx, int disk_fd, uint64_t max_bytes,
                     const Progress *progress, GError **error)
{
    if (!check_stored_size(image->layers, max_bytes, error))
        return false;
    g_autoptr(Worker) worker = worker_start(disk_fd, -1, error);
    if (!worker || !worker_call(worker, ctx, UNPACK_BEGIN, unpack_limit_codec, &max_bytes, error))
        return false;
    for (guint i = 0; i < image->layers->len; i++) {
        const Layer *layer = &g_array_index(image->layers, Layer, i);
        Feed feed = { worker,
                      progress,
                      i + 1,
                      image->layers->len,
                      0,
                      layer->blob.size,
                      clock_monotonic_us() + REPORT_INTERVAL_US };
        if (!write_layer(image->source, ctx, layer, &feed, error))
            return fail_prefix(error, "layer %u of %u", feed.number, feed.count);
    }
    if (!worker_call(worker, ctx, UNPACK_FINISH, NULL, NULL, error))
        return false;
    g_clear_pointer(&worker, worker_free);
    return (uint64_t)lseek(disk_fd, 0, SEEK_END) <= max_bytes ||
           fail(error, BERTH_ERROR_PROTOCOL, "the process that unpacks images wrote past its limit");
}
