#include "client/lib/sender.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/lib/delivery.h"

enum {
    LOAN_MS = 20,              /* the longest that a flush waits in the thread's place */
    MOST_LOAN_BYTES = 8 << 20, /* more would take longer than that to pack */
};

enum state { WORKING, RESTING, LENT };

struct cal_sender {
    struct cal_run *run;
    pthread_t thread;
    int wake_fd, stop_fd;
    struct cal_sender *next_abandoned;

    /* Under the lock of the run. */
    enum state state; /* it rests while it is connected and nothing is under way */
    int64_t alarm_ms; /* when the thread will look at the outbox by itself */

    /* The rest is the thread's alone, or else the flush's to which it is lent. */
    struct cal_error fault; /* that a flush met and left to the thread; or code 0 */
    struct cal_delivery delivery;
};

static void wake(struct cal_sender *sender)
{
    eventfd_write(sender->wake_fd, 1);
}

void cal_sender_remind(struct cal_sender *sender)
{
    if (sender->run->outbox.due_ms < sender->alarm_ms)
        wake(sender);
}

static bool is_idle(const struct cal_sender *sender)
{
    return cal_delivery_is_idle(&sender->delivery) && !sender->fault.code;
}

static sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static void work_on_loan(struct cal_sender *sender)
{
    struct cal_until until = {cal_now_ms() + LOAN_MS, -1};
    struct cal_error error;
    int rc = 0;
    do
        rc = cal_delivery_exchange(&sender->delivery, until, &error);
    while (!rc && !is_idle(sender) && cal_now_ms() < until.deadline_ms);
    if (rc)
        sender->fault = error;
    pthread_mutex_lock(&sender->run->lock);
    sender->state = is_idle(sender) && !sender->run->outbox.due_ms ? RESTING : WORKING;
    if (sender->state == WORKING)
        wake(sender);
    pthread_mutex_unlock(&sender->run->lock);
}

void cal_sender_hurry(struct cal_sender *sender)
{
    if (sender->state != RESTING || sender->run->outbox.unsent.bytes > MOST_LOAN_BYTES) {
        wake(sender);
        return;
    }
    /* A handler that called exit() during the loan would wait for its own thread. */
    sigset_t signals = block_signals();
    sender->state = LENT;
    (void)cal_delivery_collect(&sender->delivery);
    pthread_mutex_unlock(&sender->run->lock);
    work_on_loan(sender);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    pthread_mutex_lock(&sender->run->lock);
}

/* Visits the outbox, unless the sender is lent. Gives whether there is work. */
static bool take_turn(struct cal_sender *sender)
{
    if (sender->state == LENT) {
        sender->alarm_ms = INT64_MAX;
        return false;
    }
    sender->alarm_ms = cal_delivery_collect(&sender->delivery);
    sender->state = is_idle(sender) ? RESTING : WORKING;
    if (cal_link_is_open(&sender->delivery.link))
        return sender->state == WORKING;
    return sender->run->outbox.due_ms || cal_delivery_holds_any(&sender->delivery);
}

static void work(struct cal_sender *sender, struct cal_until until)
{
    struct cal_delivery *delivery = &sender->delivery;
    struct cal_error *fault = &sender->fault;
    if (fault->code ||
        (cal_link_is_open(&delivery->link) ? cal_delivery_exchange(delivery, until, fault)
                                           : cal_delivery_connect(delivery, fault)))
        cal_delivery_back_off(delivery, fault);
    fault->code = 0;
}

static void *run_thread(void *argument)
{
    struct cal_sender *sender = argument;
    for (;;) {
        eventfd_t wakes;
        eventfd_read(sender->wake_fd, &wakes);
        pthread_mutex_lock(&sender->run->lock);
        bool has_work = take_turn(sender), closing = sender->run->outbox.closing;
        struct cal_until until = {sender->alarm_ms, sender->wake_fd};
        pthread_mutex_unlock(&sender->run->lock);
        if (closing)
            return NULL;
        if (has_work)
            work(sender, until);
        else
            cal_wait(until);
    }
}

static void free_sender(struct cal_sender *sender)
{
    cal_delivery_fini(&sender->delivery);
    if (sender->wake_fd >= 0)
        close(sender->wake_fd);
    if (sender->stop_fd >= 0)
        close(sender->stop_fd);
    free(sender);
}

static int fail_to_start(int cause, struct cal_error *err)
{
    return CAL_FAIL(err, CAL_ENOMEM, "cannot start the sending thread: %s", strerror(cause));
}

/* The thread blocks all signals, so that the host's reach the host. */
static int start_thread(struct cal_sender *sender, struct cal_error *err)
{
    sigset_t before = block_signals();
    int status = pthread_create(&sender->thread, NULL, run_thread, sender);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status ? fail_to_start(status, err) : 0;
}

int cal_sender_start(struct cal_run *run, struct cal_sender **out, struct cal_error *err)
{
    struct cal_sender *sender = malloc(sizeof *sender);
    if (!sender)
        return CAL_FAIL_NOMEM(err);
    *sender = (struct cal_sender){.run = run, .stop_fd = -1, .delivery.link = CAL_LINK_CLOSED};
    int rc = 0;
    if ((sender->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (sender->stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        rc = fail_to_start(errno, err);
    if (!rc && !(rc = cal_delivery_init(&sender->delivery, run, sender->stop_fd, err)))
        rc = start_thread(sender, err);
    if (rc)
        free_sender(sender);
    else
        *out = sender;
    return rc;
}

void cal_sender_stop(struct cal_sender *sender)
{
    if (!sender)
        return;
    eventfd_write(sender->stop_fd, 1);
    wake(sender);
    pthread_join(sender->thread, NULL);
    free_sender(sender);
}

void cal_sender_abandon(struct cal_sender *sender)
{
    /* Kept within reach, so that a leak checker in the child stays quiet. */
    static struct cal_sender *volatile abandoned;
    if (!sender)
        return;
    close(sender->wake_fd);
    close(sender->stop_fd);
    sender->next_abandoned = abandoned;
    abandoned = sender;
}
