/* Threads that run steps at once: on communicators of their own, or on one with different tags. */
#include "random.h"

#include <pthread.h>

static void *run_thread(void *argument) {
    struct step *step = argument;
    for (int steps = 1 + below(&step->shared, 3); steps; steps--) {
        if (step->shares_comm) (one_in(&step->shared, 3) ? exchange_step : messages_step)(step);
        else run_inner_step(step, step->comm);
    }
    return NULL;
}

void threads_step(struct step *step) {
    int count = 2 + below(&step->shared, options.threads - 1);
    struct step steps[count];
    pthread_t threads[count];
    for (int i = 0; i < count; i++) {
        bool shares_comm = one_in(&step->shared, 2);
        MPI_Comm comm = step->comm;
        if (!shares_comm) MPI_Comm_dup(step->comm, &comm);
        steps[i] = step_on(comm, draw(&step->shared), step->depth);
        steps[i].shares_comm = shares_comm, steps[i].first_tag = (i + 2) * TAGS;
    }
    for (int i = 1; i < count; i++)
        if (pthread_create(&threads[i], NULL, run_thread, &steps[i])) fail("cannot start a thread");
    run_thread(&steps[0]);
    for (int i = 0; i < count; i++) {
        if (i) pthread_join(threads[i], NULL);
        if (!steps[i].shares_comm) MPI_Comm_free(&steps[i].comm);
    }
}
