"""What a study asks for, each as a function of estimates."""
