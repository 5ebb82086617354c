import loopwright as lw


def test_default_name_is_the_model_name_as_a_c_identifier():
    models = (lw.Model.from_matrices(-1, 1, name=name) for name in ("Two-wheeled robot", "炉"))
    assert [lw.Design(lw.OpenLoop(model, dt=1)).name for model in models] == ["two_wheeled_robot", "design"]
