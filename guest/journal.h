/* A command's recent output, as numbered chunks, and the readers' places in it. A chunk that some reader has
 * yet to read is never dropped. A zeroed Journal is empty. Does no locking. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What a chunk counts for beyond its data, so that tiny writes are bounded too. */
#define JOURNAL_CHUNK_OVERHEAD 48

typedef struct JournalChunk {
    struct JournalChunk *next;
    uint64_t seq;
    uint64_t position; /* the cost of all chunks before it */
    uint32_t size;
    uint8_t stream;
    uint8_t data[];
} JournalChunk;

typedef struct JournalReader {
    struct JournalReader *next;
    const JournalChunk *unread; /* NULL once it has read all */
} JournalReader;

typedef struct {
    JournalChunk *oldest, *newest;
    JournalReader *readers;
    uint64_t last_seq;
    uint64_t end_position;
} Journal;

/* False if memory ran out. */
bool journal_append(Journal *journal, uint8_t stream, const void *data, uint32_t size);
/* Drops the oldest chunks until at most `keep_bytes` are left, or a reader needs the next. */
void journal_trim(Journal *journal, uint64_t keep_bytes);

uint64_t journal_bytes(const Journal *journal);
/* How much the slowest reader has yet to read. */
uint64_t journal_backlog(const Journal *journal);

/* Places the reader at the first chunk that is kept after `after_seq`. False if one between was dropped. */
bool journal_attach(Journal *journal, JournalReader *reader, uint64_t after_seq);
void journal_detach(Journal *journal, JournalReader *reader);
/* The reader's next chunk, or NULL. It lasts until the next journal_trim(). */
const JournalChunk *journal_read(JournalReader *reader);
