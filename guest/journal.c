#include "journal.h"

#include <stdlib.h>
#include <string.h>

bool journal_append(Journal *journal, uint8_t stream, const void *data, uint32_t size)
{
    JournalChunk *chunk = malloc(sizeof *chunk + size);
    if (!chunk)
        return false;
    *chunk = (JournalChunk){ NULL, ++journal->last_seq, journal->end_position, size, stream };
    memcpy(chunk->data, data, size);
    journal->end_position += size + JOURNAL_CHUNK_OVERHEAD;
    if (journal->oldest)
        journal->newest->next = chunk;
    else
        journal->oldest = chunk;
    journal->newest = chunk;
    for (JournalReader *reader = journal->readers; reader; reader = reader->next)
        if (!reader->unread)
            reader->unread = chunk;
    return true;
}

static uint64_t bytes_from(const Journal *journal, const JournalChunk *chunk)
{
    return chunk ? journal->end_position - chunk->position : 0;
}

uint64_t journal_bytes(const Journal *journal)
{
    return bytes_from(journal, journal->oldest);
}

uint64_t journal_backlog(const Journal *journal)
{
    uint64_t backlog = 0;
    for (const JournalReader *reader = journal->readers; reader; reader = reader->next)
        if (bytes_from(journal, reader->unread) > backlog)
            backlog = bytes_from(journal, reader->unread);
    return backlog;
}

void journal_trim(Journal *journal, uint64_t keep_bytes)
{
    uint64_t backlog = journal_backlog(journal);
    while (journal->oldest && journal_bytes(journal) > keep_bytes && journal_bytes(journal) > backlog) {
        JournalChunk *dropped = journal->oldest;
        journal->oldest = dropped->next;
        free(dropped);
    }
}

bool journal_attach(Journal *journal, JournalReader *reader, uint64_t after_seq)
{
    const JournalChunk *chunk = journal->oldest;
    while (chunk && chunk->seq <= after_seq)
        chunk = chunk->next;
    *reader = (JournalReader){ journal->readers, chunk };
    journal->readers = reader;
    return chunk ? chunk->seq == after_seq + 1 : journal->last_seq <= after_seq;
}

void journal_detach(Journal *journal, JournalReader *reader)
{
    JournalReader **link = &journal->readers;
    while (*link != reader)
        link = &(*link)->next;
    *link = reader->next;
}

const JournalChunk *journal_read(JournalReader *reader)
{
    const JournalChunk *chunk = reader->unread;
    if (chunk)
        reader->unread = chunk->next;
    return chunk;
}
