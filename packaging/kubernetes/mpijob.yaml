# Four ranks on two pods, for Kubeflow's mpi-operator. The Containerfile beside this makes the image.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: ring
spec:
  # Tutti reads the variables and the hostfile of OpenMPI, MPICH and Intel alike.
  mpiImplementation: OpenMPI
  slotsPerWorker: 2
  runPolicy:
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: tutti-ring
              # The launcher may start before the workers do, and waits this long for them.
              command: [mpirun, --encrypt, --mca, launch_start_timeout, "600", -n, "4", ./ring]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            # The operator starts sshd in it.
            - name: worker
              image: tutti-ring
