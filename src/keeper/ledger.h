/* Remembers, by a hash of each, which of the guest's dirty pages the last snapshot already holds. The kernel
 * says only which pages have been written since the VMM started, and without this every snapshot would store
 * them all again. For one thread at a time. */
#pragma once

#include "wire/region.h"

typedef struct Ledger Ledger;

Ledger *ledger_new(uint64_t memory_bytes);
void ledger_free(Ledger *ledger);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Ledger, ledger_free)

/* For a page that the machine was started with. */
void ledger_record(Ledger *ledger, uint64_t offset, const void *page);

/* A guess at how many of the dirty pages have changed: those that are new, and as many as changed again last
 * time. */
uint64_t ledger_guess_changes(const Ledger *ledger, uint64_t dirty_pages);

/* A capture goes through the dirty pages in ascending order. Until it is settled, whatever it found counts as
 * changed in the next one too, even if it changes back. */
void ledger_begin(Ledger *ledger);
bool ledger_page_changed(Ledger *ledger, uint64_t offset, const void *page);
/* Finds the next page before `end`, which is the next dirty one or the end of memory, that was dirty and no
 * longer is: the guest has freed it. */
bool ledger_next_freed(Ledger *ledger, uint64_t end, uint64_t *offset);
void ledger_settle(Ledger *ledger);
