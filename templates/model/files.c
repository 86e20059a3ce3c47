/* Reads a model's weights on all threads. Most of the time goes to getting pages for them. */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model/executor.h"
#include "model/pages.h"
#include "threads/threads.h"

enum { GRANULE = 64 << 10 }; /* bytes: whole pages */

typedef struct {
    int file;
    int64_t offset, bytes;
    char *data;
    _Atomic int error;
} reading;

static void read_parts(void *context, const worker *me) {
    reading *job = context;
    for (range part; take_items(me, job->bytes, GRANULE, &part);) {
        madvise(job->data + part.begin, size_of(part), MADV_POPULATE_WRITE);
        while (size_of(part) && !job->error) {
            ssize_t got =
                pread(job->file, job->data + part.begin, size_of(part), job->offset + part.begin);
            if (got > 0) part.begin += got;
            else if (!got || errno != EINTR) job->error = got ? errno : ENODATA;
        }
    }
}

int drupe_read_file(int file, int64_t offset, void *data, int64_t bytes) {
    reading job = {file, offset, bytes, data, 0};
    parallel(threads_for(bytes), read_parts, &job); /* it takes over a cycle a byte */
    return job.error;
}
