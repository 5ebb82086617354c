/* The Crazyflie firmware's API that the generated app uses. It behaves as release 2025.09, with current thrust limits. */
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define STABILIZER_NR_OF_MOTORS 4
#define CF_MASS 0.033f
#define ARM_LENGTH 0.046f
#define THRUST_MIN 0.0128f
#define THRUST_MAX 0.12f
#define THRUST2TORQUE 0.007f

typedef struct { float x, y, z, w, yaw; } quaternion_t;
typedef struct { quaternion_t position, velocity, attitude, attitudeQuaternion; } state_t;
typedef struct { quaternion_t acc, gyro; } sensorData_t;
typedef struct {
    quaternion_t position, velocity, acceleration, attitude, attitudeRate, attitudeQuaternion;
    float thrust;
    struct { int x, y, z, roll, pitch, yaw, quat; } mode;
} setpoint_t;
typedef struct { float thrust, thrustSi, torqueX, torqueY, torqueZ; int controlMode; } control_t;
typedef uint32_t stabilizerStep_t;
enum { modeDisable, modeAbs, modeVelocity };
enum { controlModeLegacy, controlModeForceTorque };

typedef int *TaskHandle_t;
enum { tskIDLE_PRIORITY, pdTRUE, portMAX_DELAY };
static int notification_count;
int solver_priority;
uint32_t idle_time_us;
#define STATIC_MEM_TASK_ALLOC(...)
#define STATIC_MEM_TASK_CREATE(task, function, name, argument, priority) (solver_priority = priority, &solver_priority)
#define ulTaskNotifyTake(...) (notification_count ? notification_count-- : 0)
#define xTaskNotifyGive(task) notification_count++
#define vTaskPrioritySet(task, priority) (solver_priority = priority)
#define ulTaskGetIdleRunTimeCounter() (idle_time_us + 0u)
#define vTaskDelay(ticks)

/* The stock PID sets its thrust in every tenth tick, and takes up the present heading only while it has no thrust. */
setpoint_t pid_setpoint;
float pid_thrust, pid_heading;
#define controllerPidInit()
static void controllerPid(control_t *control, const setpoint_t *setpoint, const sensorData_t *sensors,
                          const state_t *state, uint32_t tick)
{
    (void)sensors;
    pid_setpoint = *setpoint;
    if (tick % 10 == 0) {
        pid_thrust = setpoint->mode.z == modeDisable ? setpoint->thrust : CF_MASS * 9.81f / 4 / THRUST_MAX * UINT16_MAX;
    }
    if (pid_thrust == 0) {
        pid_heading = state->attitude.yaw;
    }
    control->controlMode = controlModeLegacy;
    control->thrust = pid_thrust;
}
