/* From training to integer inference: trains on Fashion-MNIST while streaming statistics to the
 * daemon at CALIBRANT_ADDR, solves, and tests the network in float and with the solved types.
 * deploy/demo.sh runs it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"
#include "integer.h"
#include "train.h"
#include "watch.h"

static const double most_points_apart = 0.5;

static struct cal_solution *solve(void)
{
    struct cal_error error;
    struct cal_client *client;
    struct cal_run *run;
    struct cal_solution *solution;
    check(cal_client_open(NULL, &client, &error), &error);
    check(cal_run_open(client, RUN_NAME, NULL, &run, &error), &error);
    check(cal_run_solve(run, "{\"target\": \"int8\"}", &solution, &error), &error);
    check(cal_run_close(run, &error), &error);
    cal_client_close(client);
    return solution;
}

static void print_types(const struct cal_solution *solution)
{
    const char *name;
    for (size_t i = 0; (name = cal_solution_name(solution, i)); i++) {
        const struct cal_selected *selected = cal_solution_tensor(solution, name);
        const char *type = selected->type ? selected->type : "float";
        if (selected->n > 1)
            printf("  %-11s %.*s, ... %zu more}>\n", name,
                   (int)(strchr(strchr(type, '{'), ',') - type), type, selected->n - 1);
        else
            printf("  %-11s %s\n", name, type);
    }
}

/* Prints both accuracies, and returns how many points they are apart. */
static double compare(const struct data *data, const float *parameters,
                      const struct integer_network *integer)
{
    int float_right = 0, integer_right = 0, same = 0;
    for (int i = 0; i < data->n; i++) {
        struct activations a;
        data_image(data, i, a.image);
        int in_float = network_forward(parameters, &a);
        int in_integers = integer_network_forward(integer, a.image);
        float_right += in_float == data->labels[i];
        integer_right += in_integers == data->labels[i];
        same += in_float == in_integers;
    }
    printf("  float accuracy:   %.2f%%\n", 100.0 * float_right / data->n);
    printf("  integer accuracy: %.2f%%\n", 100.0 * integer_right / data->n);
    printf("  same answer:      %.2f%%\n", 100.0 * same / data->n);
    return 100.0 * abs(float_right - integer_right) / data->n;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: example-fashion FOLDER-OF-FASHION-MNIST");
    setvbuf(stdout, NULL, _IOLBF, 0); /* or each worker would inherit and repeat buffered lines */
    struct data training = data_load(argv[1], "train"), test = data_load(argv[1], "t10k");
    static float parameters[N_PARAMETERS];

    printf("Training on %d images, and streaming statistics to the daemon\n", training.n);
    train(&training, parameters);

    puts("\nTypes solved for int8");
    struct cal_solution *solution = solve();
    print_types(solution);

    printf("\nTesting on %d other images\n", test.n);
    struct integer_network *integer = integer_network_new(parameters, solution);
    double gap = compare(&test, parameters, integer);

    free(integer);
    cal_solution_free(solution);
    data_fini(&test);
    data_fini(&training);
    if (gap > most_points_apart)
        errx(1, "the accuracies are %.2f points apart, over the %.1f allowed", gap,
             most_points_apart);
    return 0;
}
