<annotation>
<filename>train07.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>blue</name><bndbox><xmin>18</xmin><ymin>8</ymin><xmax>52</xmax><ymax>50</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>82</xmin><ymin>25</ymin><xmax>113</xmax><ymax>57</ymax></bndbox></object>
</annotation>
