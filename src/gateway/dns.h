/* A guest's DNS queries and their answers, as bytes. Does no I/O. */
#pragma once

#include "gateway/name.h"

#define DNS_MESSAGE_MAX_BYTES 512 /* of an answer, and of the part of a query that is read */

typedef struct {
    uint16_t id, flags;
    uint8_t rcode;
    /* As it came, for the answer to repeat; empty if it is malformed. Points into the query. */
    const uint8_t *question;
    size_t question_size;
    bool wants_address; /* of `name`; every other question gets an empty answer */
    HostName name;
} DnsQuery;

/* False for what is no query, and gets no answer. */
bool dns_query_parse(const uint8_t *data, size_t size, DnsQuery *query);
/* `address` is IPv4 in host order, and is used if the query wants one. Returns the size. */
size_t dns_answer_write(const DnsQuery *query, uint32_t address, uint8_t out[DNS_MESSAGE_MAX_BYTES]);
