"""Placeholder."""


class HalfStudentT: ...


half_student_t_log_prob = None
